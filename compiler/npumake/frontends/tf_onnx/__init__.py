"""tf2onnx, as the TensorFlow and TFLite front ends both use it."""
