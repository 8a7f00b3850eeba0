"""Small models with the kinds of inputs and outputs that a server meets."""

import numpy as np
import pytest
from tritonclient.utils import InferenceServerException

from nets import Net, small_cnn

STATUSES = {
    "400": "INVALID_ARGUMENT",
    "404": "NOT_FOUND",
    "413": "RESOURCE_EXHAUSTED",
    "501": "UNIMPLEMENTED",
    "503": "UNAVAILABLE",
    "504": "DEADLINE_EXCEEDED",
}


def several():
    """Three inputs and three outputs, of several types."""
    net = Net()
    x, ids, on = net.input("x", [1, 8]), net.input("ids", [1, 4], np.int64), net.input("on", [1, 1], bool)
    embedded = net.Flatten(net.Gather(net.weights(5, 2), ids))
    y = net.Gemm(net.Add(net.Add(x, embedded), net.Cast(on, to=1)), net.weights(8, 6), out="y")
    return net.model(y, net.ArgMax(y, axis=1, keepdims=0, out="best"), net.Greater(y, 0.0, out="positive"))


def sparse():
    """How many rows it gives depends on the data, and may be none. Its other output is a scalar."""
    net = Net()
    y = net.MatMul(net.input("x", [1, 8]), net.weights(8, 8))
    rows = net.Transpose(net.NonZero(net.Greater(y, 0.3)), out="rows")
    return net.model(rows, net.ReduceSum(y, keepdims=0, out="total"))


MODELS = {"cnn": small_cnn, "other": lambda: small_cnn(seed=1), "several": several, "sparse": sparse}


def refusal(status, call, *arguments, **options):
    """Gives the message. `status` is HTTP's, and stands for gRPC's too."""
    with pytest.raises(InferenceServerException) as caught:
        call(*arguments, **options)
    assert caught.value.status() in (str(status), f"StatusCode.{STATUSES[str(status)]}"), str(caught.value)
    return caught.value.message()
