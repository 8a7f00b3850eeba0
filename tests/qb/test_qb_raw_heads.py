"""Without CPU offload, a detector's package ends at its last convolutions, whatever they are named."""

import numpy as np
import onnx
import pytest

from harness import onnxruntime_of, parsed, sqnr
from nets import Net, small_cnn, write_samples
from npumake import qb
from npumake.qb import runtime

pytestmark = pytest.mark.filterwarnings("ignore::npumake.errors.NpumakeWarning")
BINS, CLASSES, SIZES = 4, 3, (8, 4)


def silu(net, x):
    return net.Mul(x, net.Sigmoid(x))


def yolo(extra_channels=0, has_prototypes=False):
    """Two scales, decoded as Ultralytics exports them. Gives the model, and the tensors that its application needs."""
    net = Net()
    fine = silu(net, net.conv(net.input("image", [1, 3, 16, 16]), 3, 8, strides=[2, 2]))
    maps, heads = [fine, silu(net, net.conv(fine, 8, 8, strides=[2, 2]))], []

    def branch(channels):
        ends = [net.conv(silu(net, net.conv(each, 8, 8)), 8, channels, size=1) for each in maps]
        heads.extend(ends)
        return net.Concat(*(net.Reshape(each, [1, channels, -1]) for each in ends), axis=2)

    shares = net.Softmax(net.Transpose(net.Reshape(branch(4 * BINS), [1, 4, BINS, -1]), perm=[0, 2, 1, 3]), axis=1)
    sides = net.Reshape(net.Conv(shares, np.arange(BINS, dtype=np.float32).reshape(1, BINS, 1, 1)), [1, 4, -1])
    centres = np.concatenate([np.mgrid[:size, :size].reshape(1, 2, -1) + 0.5 for size in SIZES], axis=2)
    corners = net.Sub(centres, net.Slice(sides, [0], [2], [1])), net.Add(centres, net.Slice(sides, [2], [4], [1]))
    strides = np.concatenate([np.full(size * size, 16 / size) for size in SIZES])
    columns = [net.Mul(net.Concat(*corners, axis=1), strides), net.Sigmoid(branch(CLASSES))]
    outputs = [net.Concat(*columns, *([branch(extra_channels)] if extra_channels else []), axis=1)]
    if has_prototypes:
        outputs.append(silu(net, net.conv(silu(net, net.conv(fine, 8, 8)), 8, extra_channels, size=1)))
    return net.model(*outputs), heads + outputs[1:]


def ends_of(model, folder, **settings):
    (body,) = (each for each in parsed(model, folder, **settings).segments if each.kind == "npu_body")
    return {each.name for each in body.outputs}


@pytest.mark.parametrize("kind", [{}, {"extra_channels": 6}, {"extra_channels": 5, "has_prototypes": True}])
def test_the_body_ends_at_each_branchs_last_convolution(tmp_path, kind):
    model, heads = yolo(**kind)
    assert ends_of(model, tmp_path, cpu_offload=False) == set(heads)


def test_offload_and_named_outputs_decide_otherwise(tmp_path):
    model, heads = yolo()
    assert ends_of(model, tmp_path, cpu_offload=True).isdisjoint(heads)
    whole = {model.graph.output[0].name}
    assert ends_of(model, tmp_path, cpu_offload=False, body={"outputs": [*whole]}) == whole
    assert ends_of(model, tmp_path, cpu_offload=False, body={"float_decode": False}) == whole


def test_a_model_that_decodes_no_boxes_stays_whole(tmp_path):
    net = Net()
    x = net.Relu(net.conv(net.input("image", [1, 3, 16, 16]), 3, 8))
    masks = net.model(net.Sigmoid(net.Concat(net.conv(x, 8, 2), net.conv(x, 8, 2), axis=1), out="masks"))
    assert ends_of(masks, tmp_path, cpu_offload=False) == {"masks"}
    assert ends_of(small_cnn(), tmp_path, cpu_offload=False) == {"logits"}


def test_qbruntime_gives_the_float_models_heads_as_chw(tmp_path):
    model, heads = yolo()
    onnx.save(model, source := tmp_path / "yolo.onnx")
    path = qb.mxq_compile(source, calib_data_path=write_samples(tmp_path / "calib"), save_path=tmp_path / "yolo.mxq")
    (launched := runtime.Model(path)).launch()
    image = np.load(tmp_path / "calib/000.npy")
    actual = {each.shape: each for each in launched.infer([image[0]])}
    assert actual.keys() == {(channels, size, size) for channels in (4 * BINS, CLASSES) for size in SIZES}
    model.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, heads))
    expected = onnxruntime_of(model.SerializeToString())({"image": image})
    assert min(sqnr(expected[name][0], actual[expected[name].shape[1:]]) for name in heads) > 30
