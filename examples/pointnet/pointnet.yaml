# Sampling and ball query on the CPU, in front of a shared MLP on the NPU. First run make_model.py, beside this file.
model: ../data/pointnet/pointnet.onnx
plugins: [pointnet_ops.py]
targets: [aries-rb]
calibration: {data: ../data/pointnet/calib}
evaluation: {data: ../data/pointnet/eval, metric: top1}
gates: {max_accuracy_drop: 2, min_npu_share: 0.9}
