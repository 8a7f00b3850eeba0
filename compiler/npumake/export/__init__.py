"""The quantized model as standard ONNX, with QuantizeLinear and DequantizeLinear."""
