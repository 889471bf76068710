"""Choose a device, and move tensors and networks to it."""

import itertools
from collections.abc import Iterator
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only
from torch.utils.weak import WeakIdKeyDictionary

from mostgan.core.errors import MostGanError

ModuleT = TypeVar("ModuleT", bound=nn.Module)
CPU_DEVICE = torch.device("cpu")
GPU_BATCH_FRAME_COUNT = 16
_MAX_PINNED_BYTES = 1 << 24  # torch never frees pinned memory
_DEVICE_COPIES = WeakIdKeyDictionary()


def resolve_device(name: str) -> torch.device:
    """Return the torch device `name`. "auto" is the first CUDA GPU, or else the CPU."""
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        device = torch.device(name)
        if device.type != "cpu":
            torch.ones(1, device=device).cpu()
    except Exception:  # torch raises a different exception class for each missing back end
        raise MostGanError(f"there is no device {name!r} here: try auto, cpu or cuda") from None
    return device


def copy_to_device(values: Tensor | np.ndarray, device: torch.device) -> Tensor:
    """Copy `values` to `device` asynchronously, except to Apple's GPUs, which would read them too late."""
    values = torch.as_tensor(values)
    if device.type == "cuda" and values.is_cpu and values.nbytes <= _MAX_PINNED_BYTES:
        values = values.contiguous().pin_memory()  # a copy from pageable memory may synchronize
    return values.to(device, non_blocking=device.type not in ("cpu", "mps"))


def download_frames(frames: Iterator[Tensor]) -> Iterator[np.ndarray]:
    """Copy `frames` to the host. A GPU's are copied in batches, with one synchronization for each."""
    for first in frames:
        others = itertools.islice(frames, 0 if first.is_cpu else GPU_BATCH_FRAME_COUNT - 1)
        yield from torch.stack([first, *others]).cpu().numpy()


def get_device_copy(image: Tensor | np.ndarray, device: torch.device) -> Tensor:
    """Return the immutable `image` (H, W, C) as (C, H, W) on `device`. The copy is cached for the image's lifetime."""
    copies = _DEVICE_COPIES.setdefault(image, {})
    if device not in copies:
        copies[device] = copy_to_device(image, device).permute(2, 0, 1).clone(memory_format=torch.contiguous_format)
    return copies[device]


def make_constant_like(values: Any, reference: Tensor) -> Tensor:
    """Return `reference.new_tensor(values)` without the synchronization of that method."""
    return copy_to_device(torch.tensor(values, dtype=reference.dtype), reference.device)


def prepare_for_inference(
    network: ModuleT, device: torch.device, low_precision: bool = False, output_device: torch.device | None = None
) -> ModuleT:
    """Move `network` to `device`. It accepts float32 on any device, and returns it there or on `output_device`.

    With `low_precision` it runs in bfloat16 where the hardware supports that, at about twice the speed.
    """
    if device.type == "cpu":
        has_bfloat16 = torch.cpu._is_avx512_bf16_supported() and torch.backends.mkldnn.is_available()
    else:
        has_bfloat16 = device.type == "cuda" and torch.cuda.is_bf16_supported(False)
    dtype = torch.bfloat16 if low_precision and has_bfloat16 else torch.float32

    def convert_inputs(_: nn.Module, inputs: Any) -> Any:
        return tree_map_only(Tensor, lambda values: copy_to_device(values, device).to(dtype), inputs)

    def convert_outputs(_: nn.Module, inputs: Any, outputs: Any) -> Any:
        return tree_map_only(Tensor, lambda values: values.to(output_device or device, torch.float32), outputs)

    if (device.type, dtype) != ("cpu", torch.float32):
        network.to(device, dtype).register_forward_pre_hook(convert_inputs)
        network.register_forward_hook(convert_outputs)
    return network


def offload_network(network: ModuleT, device: torch.device, low_precision: bool = False) -> ModuleT:
    """Apply `prepare_for_inference` to a network whose outputs are needed on the host, where geometry is computed."""
    return prepare_for_inference(network, device, low_precision, CPU_DEVICE)
