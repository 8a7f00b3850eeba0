"""Any CPU, through onnxruntime's integer kernels."""
