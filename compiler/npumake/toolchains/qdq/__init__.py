"""Writes a quantized graph as QDQ ONNX."""
