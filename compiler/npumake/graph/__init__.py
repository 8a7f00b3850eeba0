"""The float graph as read-only records over ONNX, and the MBLT format."""
