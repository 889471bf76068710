"""Choose the model card that is published with a weights directory."""

from pathlib import Path

from mostgan.io.weights import BUNDLED_WEIGHTS_DIRECTORY, read_metadata

BUNDLED_CARD_PATH = BUNDLED_WEIGHTS_DIRECTORY / "README.md"
_RETRAINED_CARD_TEMPLATE = """---
license: cc-by-nc-sa-4.0
library_name: mostgan
pipeline_tag: image-to-image
---

# Retrained MOST-GAN weights

These files differ from the released weights: {changed}. The released model card's data, figures and limits may not
hold for them. Whatever was not retrained from scratch is under CC BY-NC-SA 4.0, and was trained on FFHQ, One Million
Impressions, samples of NVIDIA's generators, FairFace, the Face Research Lab London Set, faker-js portraits and COCO.

| File | Training record | Commands |
|---|---|---|
{records}
"""


def build_retrained_model_card(weights_directory: Path) -> str | None:
    """Return the card of `weights_directory`, or None if each of its networks is the released one.

    Its own README.md takes precedence over the generated card, which claims no figures.
    """
    paths = [weights_directory / path.name for path in sorted(BUNDLED_WEIGHTS_DIRECTORY.glob("*.safetensors"))]
    paths = [path for path in paths if path.is_file()]
    changed_paths = [
        path for path in paths if path.read_bytes() != (BUNDLED_WEIGHTS_DIRECTORY / path.name).read_bytes()
    ]
    if not changed_paths:
        return None
    card_path = weights_directory / "README.md"
    if card_path.is_file() and card_path.read_bytes() != BUNDLED_CARD_PATH.read_bytes():
        return card_path.read_text("utf-8")
    return _RETRAINED_CARD_TEMPLATE.format(
        changed=", ".join(f"`{path.name}`" for path in changed_paths),
        records="\n".join(_format_training_record(path.stem, weights_directory) for path in paths),
    )


def _format_training_record(name: str, weights_directory: Path) -> str:
    """Return the row of the network `name` in the retrained card's table."""
    metadata = read_metadata(name, weights_directory)
    cells = [[name], [str(metadata["training"])], metadata.get("commands", [])]
    return "| {} |".format(" | ".join("<br>".join(map(_format_code, texts)) for texts in cells))


def _format_code(text: str) -> str:
    """Return `text` as a code span that cannot end early or leave its table cell."""
    return "`{}`".format(" ".join(text.split()).replace("`", "'").replace("|", "\\|"))
