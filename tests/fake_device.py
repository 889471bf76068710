"""A fake accelerator, for machines without a GPU.

Its tensors report the device "meta" but wrap CPU tensors. Like a GPU, it rejects operations that mix them with host
tensors. It counts the operations that would synchronize the host with the device.
"""

import contextlib
from collections import Counter
from unittest import mock

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

FAKE_DEVICE = torch.device("meta")
_SYNCHRONIZING_OPERATIONS = {
    "_local_scalar_dense",
    "item",
    "is_nonzero",
    "nonzero",
    "nonzero_numpy",
    "masked_select",
    "bincount",
}
_INDEXING_OPERATIONS = {"index", "index_put", "index_put_", "_index_put_impl_"}


class FakeDeviceTensor(torch.Tensor):
    """A tensor on `FAKE_DEVICE` whose values are in `host_tensor`."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, host_tensor):
        with torch.inference_mode(host_tensor.is_inference()):
            return cls._make_wrapper_subclass(
                cls,
                host_tensor.shape,
                device=FAKE_DEVICE,
                strides=host_tensor.stride(),
                storage_offset=host_tensor.storage_offset(),
                dtype=host_tensor.dtype,
            )

    def __init__(self, host_tensor):
        self.host_tensor = host_tensor

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        return FakeDeviceMode().__torch_dispatch__(operation, types, args, kwargs)


class LiteralUploadMode(TorchFunctionMode):
    """A mode that converts Python values to CPU tensors first, because torch uploads them below the dispatcher."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        if function is torch.Tensor.new_tensor and isinstance(args[0], FakeDeviceTensor):
            return torch.tensor(args[1], dtype=args[0].dtype).to(FAKE_DEVICE)
        if function in (torch.tensor, torch.as_tensor) and kwargs.get("device") == FAKE_DEVICE:
            return function(*args, **kwargs | {"device": None}).to(FAKE_DEVICE)
        is_device_assignment = function is torch.Tensor.__setitem__ and isinstance(args[0], FakeDeviceTensor)
        if is_device_assignment and not torch.is_tensor(args[2]):
            args = (*args[:2], torch.tensor(args[2], dtype=args[0].dtype))
        return function(*args, **kwargs)


class FakeDeviceMode(TorchDispatchMode):
    """A mode that runs device operations on the CPU.

    It counts synchronizations by operation in `sync_counts`, and lists the shape of each copy in `uploads` or
    `downloads`.
    """

    def __init__(self):
        super().__init__()
        self.sync_counts = Counter()
        self.uploads, self.downloads = [], []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        name = operation.overloadpacket.__name__
        if name == "to":  # inference mode does not decompose this operation
            with self:
                return operation.decompose(*args, **kwargs)
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if torch.is_tensor(leaf)]
        device_inputs = {id(tensor.host_tensor): tensor for tensor in tensors if isinstance(tensor, FakeDeviceTensor)}
        is_device_output = bool(device_inputs) if kwargs.get("device") is None else kwargs["device"] == FAKE_DEVICE
        if not (is_device_output or device_inputs):
            return operation(*args, **kwargs)

        has_host_input = any(not isinstance(tensor, FakeDeviceTensor) and tensor.dim() for tensor in tensors)
        is_compatibility_check = name.startswith("_has_compatible")
        if name in ("_to_copy", "copy_"):
            if name == "copy_":
                is_device_output = isinstance(args[0], FakeDeviceTensor)
            if has_host_input or not is_device_output:
                (self.uploads if is_device_output else self.downloads).append(args[0].shape)
            is_blocking_upload = has_host_input and not (kwargs.get("non_blocking") or any(args[2:]))
            self.sync_counts[name] += not is_device_output or is_blocking_upload
        elif name in _INDEXING_OPERATIONS:
            assert isinstance(args[0], FakeDeviceTensor), f"{name} indexes a host tensor with a device tensor"
            has_boolean_index = any(index is not None and index.dtype == torch.bool for index in args[1])
            self.sync_counts[name] += has_host_input or has_boolean_index
        else:
            assert not (device_inputs and has_host_input) or is_compatibility_check, f"{name} mixes devices"
            has_dynamic_size = name == "repeat_interleave" and "output_size" not in kwargs
            self.sync_counts[name] += name in _SYNCHRONIZING_OPERATIONS or has_dynamic_size

        args, kwargs = tree_map_only(FakeDeviceTensor, lambda tensor: tensor.host_tensor, (args, kwargs))
        if kwargs.get("device") is not None:
            kwargs["device"] = torch.device("cpu")
        result = operation(*args, **kwargs)
        if is_compatibility_check:
            return False

        def wrap_output(tensor):
            return device_inputs[id(tensor)] if id(tensor) in device_inputs else FakeDeviceTensor(tensor)

        return tree_map_only(torch.Tensor, wrap_output, result) if is_device_output else result


@contextlib.contextmanager
def use_fake_device():
    """Make `FAKE_DEVICE` usable within the context, and yield its `FakeDeviceMode`."""
    autocast = torch.autocast  # which does not support "meta"
    with (
        mock.patch("torch.autocast", lambda _, **kwargs: autocast("cpu", **kwargs)),
        LiteralUploadMode(),
        FakeDeviceMode() as mode,
    ):
        yield mode
