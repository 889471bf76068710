"""Save and load weights: per network, `NAME.safetensors` and a flat `NAME.json` with its format and sizes."""

import json
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import safetensors.torch
import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from mostgan.core.errors import MostGanError, WeightsError
from mostgan.core.files import write_atomically
from mostgan.io.hub import download_snapshot
from mostgan.io.migration import migrate_config, register_key_migration

WEIGHTS_FORMAT_VERSION = 2
_MAX_ERROR_CAUSE_LENGTH = 200
_PACKAGE_DIRECTORY = Path(__file__).parents[1]
#: A wheel holds the weights inside the package; a checkout holds them beside it.
_WHEEL_WEIGHTS_DIRECTORY = _PACKAGE_DIRECTORY / "weights"
BUNDLED_WEIGHTS_DIRECTORY = (
    _WHEEL_WEIGHTS_DIRECTORY if _WHEEL_WEIGHTS_DIRECTORY.is_dir() else _PACKAGE_DIRECTORY.parent / "weights"
)


class SerializableModule(nn.Module):
    """A module that can be saved and rebuilt. `config` holds its constructor's arguments."""

    name: str

    def __init__(self, **config: Any) -> None:
        super().__init__()
        self.config = config
        self.training_commands: list[str] = []  # those that made the weights, oldest first


SerializableT = TypeVar("SerializableT", bound=SerializableModule)


class _SkipInitialization(TorchFunctionMode):
    """Skips the default random initialization of convolutions and linear layers, on this thread only."""

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return kwargs["tensor"] if func is nn.init.kaiming_uniform_ else func(*args, **kwargs or {})


def save_network(module: SerializableModule, directory: Path, training: dict[str, Any]) -> None:
    """Save `module` to `directory` in half precision, with the `training` metadata."""
    tensors = {
        key: (value.half() if value.is_floating_point() else value).cpu().contiguous()
        for key, value in module.state_dict().items()
    }
    if not all(value.isfinite().all() for value in tensors.values()):
        raise WeightsError(f"the {module.name} weights are not finite in half precision")
    directory.mkdir(parents=True, exist_ok=True)
    write_atomically(directory / f"{module.name}.safetensors", safetensors.torch.save(tensors))
    metadata = {"format": WEIGHTS_FORMAT_VERSION, "config": module.config, "training": training}
    if module.training_commands:
        metadata["commands"] = module.training_commands
    write_atomically(directory / f"{module.name}.json", (json.dumps(metadata, indent=2) + "\n").encode())


def resolve_weights_directory(weights: str | os.PathLike[str] | None) -> Path:
    """Return the directory for a path, or download a Hub ID such as "user/name" or "user/name@revision"."""
    if weights is None:
        return BUNDLED_WEIGHTS_DIRECTORY
    hub_id = isinstance(weights, str) and re.fullmatch(r"(\w[\w.-]*/\w[\w.-]*)(?:@(.+))?", weights)
    if not hub_id or os.path.exists(weights) or os.path.isdir(os.path.dirname(hub_id[1])):
        return Path(weights)
    try:
        return download_snapshot(hub_id[1], hub_id[2], ["*.safetensors", "*.json"])
    except MostGanError as error:
        raise WeightsError(f"{weights} is not a directory, and did not come from the Hub: {error}") from error


def read_metadata(name: str, directory: Path) -> dict[str, Any]:
    """Return the format, config and training metadata of the network `name` in `directory`."""
    metadata = json.loads((directory / f"{name}.json").read_bytes())
    if metadata["format"] > WEIGHTS_FORMAT_VERSION:
        raise WeightsError(f"the {name} weights in {directory} need a newer release of mostgan")
    return metadata


def load_network_or_bundled(network_class: type[SerializableT], directory: Path) -> SerializableT:
    """Load a module that release 0.3.0 lacked: from `directory` if it has either file, and else the bundled one."""
    has_files = any(directory.glob(f"{network_class.name}.*"))
    return load_network(network_class, directory if has_files else BUNDLED_WEIGHTS_DIRECTORY)


def load_network(network_class: type[SerializableT], directory: Path = BUNDLED_WEIGHTS_DIRECTORY) -> SerializableT:
    """Load a `network_class` from `directory` with strict keys, in evaluation mode. Nothing is unpickled."""
    name = network_class.name
    try:
        metadata = read_metadata(name, directory)
        config = migrate_config(network_class, metadata["config"])
        with torch.random.fork_rng(devices=[]), _SkipInitialization():  # the caller's generator must not advance
            module = network_class(**config)
        module.training_commands = list(metadata.get("commands", []))
        register_key_migration(module)
        module.load_state_dict(safetensors.torch.load_file(directory / f"{name}.safetensors"))
    except FileNotFoundError:
        raise WeightsError(f"{directory} has no {name} weights") from None
    except (OSError, ValueError, KeyError, TypeError, RuntimeError, safetensors.SafetensorError) as error:
        cause = " ".join(str(error).split())[:_MAX_ERROR_CAUSE_LENGTH]
        raise WeightsError(f"the {name} weights in {directory} are damaged: {cause}") from None
    return module.eval()
