"""Trains a small CNN on scikit-learn's handwritten digits, and writes it as ONNX.

    python train_digits.py OUTPUT.onnx

The filters are the k-means centres of the digits' patches, and the last layer is a logistic regression.
"""

import sys

import numpy as np
import onnx
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.cluster import KMeans
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_limits

TRAINING_SAMPLES = 1400
FILTERS = 32
THRESHOLD = 0.2
NETWORK = """
<ir_version: 10, opset_import: ["": 18]>
digits (float[1, 1, 8, 8] image) => (float[1, 10] logits) {
    [conv] strokes = Conv<pads = [1, 1, 1, 1]>(image, filters, thresholds)
    [relu] found = Relu(strokes)
    [pool] pooled = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(found)
    [flatten] features = Flatten(pooled)
    [classify] logits = Gemm<transB = 1>(features, weights, biases)
}
"""


def train() -> dict[str, np.ndarray]:
    digits = load_digits()
    images, labels = digits.images[:TRAINING_SAMPLES] / 16, digits.target[:TRAINING_SAMPLES]
    patches = sliding_window_view(np.pad(images, [(0, 0), (1, 1), (1, 1)]), (3, 3), (1, 2)).reshape(-1, 9)
    centred = patches - patches.mean(1, keepdims=True)
    filters = KMeans(FILTERS, random_state=0).fit(centred[centred.std(1) > 0.2]).cluster_centers_
    found = np.maximum(patches @ filters.T - THRESHOLD, 0).reshape(-1, 4, 2, 4, 2, FILTERS)
    features = found.max((2, 4)).transpose(0, 3, 1, 2).reshape(len(images), -1)
    classifier = LogisticRegression(max_iter=1000).fit(features, labels)
    return {
        "filters": filters.reshape(FILTERS, 1, 3, 3),
        "thresholds": np.full(FILTERS, -THRESHOLD),
        "weights": classifier.coef_,
        "biases": classifier.intercept_,
    }


if __name__ == "__main__":
    with threadpool_limits(1):  # Sums then keep their order, so the model is the same on any count of cores.
        parameters = train()
    model = onnx.parser.parse_model(NETWORK)
    for name, value in parameters.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(value.astype(np.float32), name))
    onnx.save(model, sys.argv[1])
