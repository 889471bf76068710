"""Convert the checkpoint of foamliu's MobileFaceNet to an ONNX graph, with its batch norms folded."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor
from torch.nn.utils.fusion import fuse_conv_bn_weights

_BLOCK_COUNT = 15
_DOWNSAMPLING_BLOCK_INDICES = (0, 5, 12)  # the other blocks are residual
_BATCH_NORM_EPSILON = 1e-5
_INPUT_SHAPE, _OUTPUT_SHAPE = (1, 3, 112, 112), (1, 128)
_OPSET_VERSION, _IR_VERSION = 13, 8


class _GraphBuilder:
    """Each method appends nodes that read the value named `source`, and returns the name of their output."""

    def __init__(self, state: Mapping[str, Tensor]) -> None:
        self.state = state
        self.nodes: list[onnx.NodeProto] = []
        self.constants: dict[str, np.ndarray] = {}

    def add_node(self, operator: str, *sources: str, **attributes: Any) -> str:
        name = f"{operator}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, sources, [name], name, **attributes))
        return name

    def add_constant(self, values: np.ndarray) -> str:
        name = f"constant_{len(self.constants)}"
        self.constants[name] = values
        return name

    def add_conv(self, source: str, conv_key: str, norm_key: str, stride: int = 1) -> str:
        mean, variance, scale, shift = (
            self.state[f"{norm_key}.{name}"] for name in ("running_mean", "running_var", "weight", "bias")
        )
        weight, bias = self.state[f"{conv_key}.weight"], self.state.get(f"{conv_key}.bias")
        folded = fuse_conv_bn_weights(weight, bias, mean, variance, _BATCH_NORM_EPSILON, scale, shift)
        output_width, group_width, kernel_size, _ = weight.shape
        return self.add_node(
            "Conv",
            source,
            *(self.add_constant(tensor.detach().numpy()) for tensor in folded),
            kernel_shape=[kernel_size] * 2,
            strides=[stride] * 2,
            pads=[int(kernel_size == 3)] * 4,  # the 7 x 7 kernel covers its whole input
            group=output_width if group_width == 1 else 1,
        )

    def add_conv_relu6(self, source: str, key: str, stride: int = 1) -> str:
        features = self.add_conv(source, f"{key}.0", f"{key}.1", stride)
        return self.add_node("Clip", features, *(self.add_constant(np.array(limit, np.float32)) for limit in (0, 6)))


def convert_mobilefacenet(state: Mapping[str, Tensor]) -> onnx.ModelProto:
    """Return the network of the checkpoint `state`. It maps one aligned crop (1, 3, 112, 112) to (1, 128)."""
    builder = _GraphBuilder(state)
    features = builder.add_conv_relu6("input0", "conv1", stride=2)
    for conv_name, norm_name in (("depthwise", "bn1"), ("pointwise", "bn2")):
        features = builder.add_node("Relu", builder.add_conv(features, f"dw_conv.{conv_name}", f"dw_conv.{norm_name}"))
    for index in range(_BLOCK_COUNT):
        key, stride = f"features.{index}.conv", 2 if index in _DOWNSAMPLING_BLOCK_INDICES else 1
        expanded = builder.add_conv_relu6(builder.add_conv_relu6(features, f"{key}.0"), f"{key}.1", stride)
        projected = builder.add_conv(expanded, f"{key}.2", f"{key}.3")
        features = builder.add_node("Add", features, projected) if stride == 1 else projected
    features = builder.add_conv(builder.add_conv_relu6(features, "conv2"), "gdconv.depthwise", "gdconv.bn")
    embedding = builder.add_node("Flatten", builder.add_conv(features, "conv3", "bn"))
    graph = helper.make_graph(
        builder.nodes,
        "mobilefacenet",
        [helper.make_tensor_value_info("input0", TensorProto.FLOAT, _INPUT_SHAPE)],
        [helper.make_tensor_value_info(embedding, TensorProto.FLOAT, _OUTPUT_SHAPE)],
        [numpy_helper.from_array(values, name) for name, values in builder.constants.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", _OPSET_VERSION)], ir_version=_IR_VERSION)
