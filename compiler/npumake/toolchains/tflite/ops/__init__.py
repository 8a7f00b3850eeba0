"""How each family of ONNX operators is spelled in TFLite's integer operators."""
