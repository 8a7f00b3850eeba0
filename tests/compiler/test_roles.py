"""Overrides that pick a transformer's layers by what they do."""

from harness import Built, parsed
from nets import Net, attention, small_cnn, small_transformer
from npumake.config.settings import preset_and_config
from npumake.quantize.roles import layer_roles


def test_each_layer_of_two_blocks_and_a_head_has_its_role(tmp_path):
    net = Net()
    x = net.MatMul(net.input("x", [1, 6, 8]), net.weights(8, 8))
    for _ in range(2):
        x = net.Add(x, attention(net, x, 6, 8, 2)[0])
        x = net.Add(x, net.MatMul(net.Relu(net.MatMul(x, net.weights(8, 16))), net.weights(16, 8)))
    graph = parsed(net.model(net.MatMul(net.Tanh(net.MatMul(x, net.weights(8, 8))), net.weights(8, 3))), tmp_path).graph
    roles = layer_roles(graph)
    layers = [node for node in graph.nodes if node.op == "MatMul" and node.inputs[1].is_constant]
    block = [["query"], ["key"], ["value"], ["attention_output"], ["ffn"], ["ffn"]]
    assert [[role for role in roles if node in roles[role]] for node in layers] == [[], *block * 2, ["head"], ["head"]]


def test_a_role_widens_what_the_feed_forward_layers_write(tmp_path):
    plain = {"mixed_precision": False}
    preset = preset_and_config(None, {"quantization": plain | {"overrides": [{"role": "ffn", "activation_bits": 16}]}})
    narrow, wide = (Built(small_transformer(), tmp_path, **given) for given in ({"quantization": plain}, preset))
    hidden = next(node.output.name for node in wide.mblt.graph.nodes if node.op == "Gelu")
    assert [built.annotation.tensors[hidden].bits for built in (narrow, wide)] == [8, 16]
    assert any("has the role ffn" in each for each in Built(small_cnn(), tmp_path / "cnn", **preset).warnings)
