"""Writes timm's ResNet-18 as ONNX, straight from its weights and without torch.

python resnet18_from_safetensors.py OUTPUT.onnx model.safetensors
"""

import sys

import onnx
from onnx import TensorProto, helper, numpy_helper
from safetensors.numpy import load_file

nodes: list[onnx.NodeProto] = []


def node(op: str, name: str, *inputs: str, **attributes: object) -> str:
    nodes.append(helper.make_node(op, inputs, [name], name, **attributes))
    return name


def normalized_conv(x: str, conv: str, norm: str, size: int, stride: int) -> str:
    x = node("Conv", conv, x, f"{conv}.weight", strides=[stride] * 2, pads=[size // 2] * 4)
    statistics = (f"{norm}.{part}" for part in ("weight", "bias", "running_mean", "running_var"))
    return node("BatchNormalization", norm, x, *statistics)


def block(x: str, name: str, stride: int) -> str:
    y = node("Relu", f"{name}.act1", normalized_conv(x, f"{name}.conv1", f"{name}.bn1", 3, stride))
    y = normalized_conv(y, f"{name}.conv2", f"{name}.bn2", 3, 1)
    if stride > 1:
        x = normalized_conv(x, f"{name}.downsample.0", f"{name}.downsample.1", 1, stride)
    return node("Relu", f"{name}.act2", node("Add", f"{name}.add", y, x))


def resnet18(weights_file: str) -> onnx.ModelProto:
    x = node("Relu", "act1", normalized_conv("image", "conv1", "bn1", 7, 2))
    x = node("MaxPool", "maxpool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for layer in range(1, 5):
        x = block(block(x, f"layer{layer}.0", 1 if layer == 1 else 2), f"layer{layer}.1", 1)
    x = node("Flatten", "flatten", node("GlobalAveragePool", "global_pool", x))
    node("Gemm", "logits", x, "fc.weight", "fc.bias", transB=1)

    read, weights = {name for each in nodes for name in each.input}, load_file(weights_file)
    graph = helper.make_graph(
        nodes,
        "resnet18",
        [helper.make_tensor_value_info("image", TensorProto.FLOAT, [1, 3, 224, 224])],
        [helper.make_tensor_value_info("logits", TensorProto.FLOAT, [1, 1000])],
        [numpy_helper.from_array(weights[name], name) for name in sorted(read & weights.keys())],
    )
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 18)])


if __name__ == "__main__":
    onnx.save(resnet18(sys.argv[2]), sys.argv[1])
