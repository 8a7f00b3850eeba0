# timm's ResNet-18, from the hub. The photos have no labels, so it is judged by SQNR.
extends: ../defaults.yaml
model:
  script: ../../examples/resnet18_from_safetensors.py
  inputs: [hf://timm/resnet18.a1_in1k/model.safetensors]
calibration: {data: ../../examples/data/photos/calib}
compile:
  preprocessing:
    - {op: resize, size: 256, interpolation: bicubic}
    - {op: crop, height: 224, width: 224}
    - {op: normalize, divide: 255, mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}
evaluation: {data: ../../examples/data/photos/eval}
gates: {min_sqnr_db: 28, max_latency_ms: 2}
