"""Runs a package: its CPU segments in onnxruntime, and its NPU segments in the toolchain's runner."""
