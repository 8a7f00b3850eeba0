"""Runs a package: CPU segments in onnxruntime, the body on the simulator."""
