# Any CPU, through onnxruntime's int8 kernels.
toolchain: cpu
