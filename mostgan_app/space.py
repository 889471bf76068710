"""Collect the files of a Hugging Face Space, and start the app in one."""

import os
from importlib import metadata
from pathlib import Path

import cgof
import mostgan

_PROJECT_ROOT = Path(__file__).parents[1]
_PACKAGE_NAMES = ("cgof", "mostgan", "mostgan_app")
_REPLACED_REQUIREMENTS = ("gradio>", "gradio<", "torch>")  # the Space provides Gradio, and `spaces` on ZeroGPU
_TORCH_REQUIREMENT = "torch==2.8.0"  # ZeroGPU accepts only the releases that it lists, and CI tests this one
_ENTRY_POINT_SOURCE = '"""Start MOST-GAN."""\n\nfrom mostgan_app.space import start_space\n\nstart_space()\n'
_SPACE_CARD_TEMPLATE = """---
title: MOST-GAN
sdk: gradio
sdk_version: {gradio_version}
python_version: "3.12"
app_file: app.py
license: cc-by-nc-sa-4.0
short_description: Edit a portrait in 3D, or sample new faces
---

# MOST-GAN {version}

Turn a head, change its expression or light, transfer attributes, anonymize a photo, or sample people who do not exist.
Use photos of people who have agreed to it. Uploads are deleted after 15 minutes.

The code is under the MIT license. The weights are under CC BY-NC-SA 4.0, which forbids commercial use; their data and
credits are in `mostgan/weights/README.md`.
"""


def collect_space_files(weights_directory: Path) -> dict[str, bytes]:
    """Return the contents of the Space's files by relative path: source, weights and configuration."""
    return _collect_source_files() | _collect_weight_files(weights_directory) | _generate_configuration_files()


def _collect_source_files() -> dict[str, bytes]:
    paths = [path for package in _PACKAGE_NAMES for path in sorted((_PROJECT_ROOT / package).rglob("*.py"))]
    paths += sorted((_PROJECT_ROOT / "mostgan_app" / "tabs" / "static").glob("[!.]*"))
    return {path.relative_to(_PROJECT_ROOT).as_posix(): path.read_bytes() for path in paths}


def _collect_weight_files(weights_directory: Path) -> dict[str, bytes]:
    """Validate `weights_directory` by loading it, and read only the files that have a bundled counterpart."""
    from mostgan.io.model_card import BUNDLED_CARD_PATH, build_retrained_model_card
    from mostgan.io.weights import BUNDLED_WEIGHTS_DIRECTORY

    mostgan.Editor.load(weights_directory, "bundled", device="cpu")
    if (weights_directory / "cgof.json").is_file():
        cgof.Generator.load(weights_directory, "cpu")
    bundled_paths = [*BUNDLED_WEIGHTS_DIRECTORY.glob("*.json"), *BUNDLED_WEIGHTS_DIRECTORY.glob("*.safetensors")]
    model_card = build_retrained_model_card(weights_directory) or BUNDLED_CARD_PATH.read_text("utf-8")
    files = {"mostgan/weights/README.md": model_card.encode()}
    for bundled_path in sorted(bundled_paths):
        path = weights_directory / bundled_path.name
        if not path.is_file():
            # The loader falls back to the bundled file, except for cGOF, which matches only its own face model.
            if bundled_path.stem == "cgof":
                continue
            path = bundled_path
        files[f"mostgan/weights/{path.name}"] = path.read_bytes()
    return files


def _generate_configuration_files() -> dict[str, bytes]:
    from mostgan.io.weights import BUNDLED_WEIGHTS_DIRECTORY

    if BUNDLED_WEIGHTS_DIRECTORY.parent == _PROJECT_ROOT:  # a checkout
        requirements = (_PROJECT_ROOT / "requirements.txt").read_text("utf-8").split()
        license_text = (_PROJECT_ROOT / "LICENSE").read_text("utf-8")
    else:
        distribution = metadata.distribution("mostgan")
        requirements = distribution.requires or []
        license_text = distribution.read_text("licenses/LICENSE") or ""
    requirements = [
        line for line in requirements if "extra" not in line and not line.startswith(_REPLACED_REQUIREMENTS)
    ]
    requirements.append(_TORCH_REQUIREMENT)
    card = _SPACE_CARD_TEMPLATE.format(gradio_version=metadata.version("gradio"), version=mostgan.__version__)
    texts = {
        "README.md": card,
        "LICENSE": license_text,
        "app.py": _ENTRY_POINT_SOURCE,
        "requirements.txt": "".join(f"{line}\n" for line in requirements),
        "packages.txt": "libgl1\nlibglib2.0-0\n",
    }
    return {filename: text.encode() for filename, text in texts.items()}


def start_space() -> None:
    """Serve the app. On ZeroGPU, clips are rendered on the GPU and everything else on the CPU."""
    is_zero_gpu = os.environ.get("SPACES_ZERO_GPU", "").lower() in ("1", "t", "true")
    if is_zero_gpu:
        import spaces  # must be imported before torch probes for a GPU

    from mostgan_app.interface import serve_app
    from mostgan_app.zero_gpu import offload_clips

    editor = mostgan.Editor.load(device="cpu" if is_zero_gpu else "auto")
    if is_zero_gpu:
        offload_clips(spaces.GPU, editor)
    serve_app(editor)
