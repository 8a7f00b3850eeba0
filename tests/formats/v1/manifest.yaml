# Most of the keys that the first release took.
model: model.onnx
backend: onnx
inputs: {x: {shape: [1, 3, 8, 8]}, rate: {value: 16000}}
targets: [aries-rb, regulus-rb, regulus-ra]
preset: classification
calibration: {data: calib, samples: 100, labels: calib.csv}
compile:
  cpu_offload: true
  scheme: single
  body: {inputs: [a], outputs: [b], float_decode: true}
  sample_layout: hwc
  preprocessing:
    - {op: resize, size: 10, interpolation: bicubic}
    - {op: crop, height: 8, width: 8}
    - {op: letterbox, height: 8, width: 8, pad_value: 114, align: top_left}
    - {op: color, order: bgr}
    - {op: normalize, divide: 255, mean: [0.5, 0.5, 0.5], std: 0.5}
  quantization:
    range: percentile
    percentile: 99.9
    channel_scales: true
    profile: npumake
    effort: high
    weight_bits: 4
    mixed_precision: true
    overrides: [{match: "head*", activation_bits: 16, weight_bits: 8}]
    budget: {min_sqnr_db: 30, max_accuracy_drop: 1}
export: qdq
evaluation: {data: eval, samples: 50, labels: eval.csv, metric: top1}
gates: {max_accuracy_drop: 0.5, min_sqnr_db: 20, min_npu_share: 0.95, max_latency_ms: 2}
