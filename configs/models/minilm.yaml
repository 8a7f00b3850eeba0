# A six-layer sentence encoder, from the hub. The sentences have no labels, so it is judged by SQNR.
extends: ../defaults.yaml
model: hf://Xenova/all-MiniLM-L6-v2/onnx/model.onnx
inputs:
  input_ids: {shape: [1, 64]}
  attention_mask: {shape: [1, 64]}
  token_type_ids: {shape: [1, 64]}
calibration: {data: ../../examples/data/sentences/calib.txt}
compile:
  preprocessing:
    - {op: tokenize, tokenizer: hf://Xenova/all-MiniLM-L6-v2/tokenizer.json}
evaluation: {data: ../../examples/data/sentences/eval.txt}
gates: {min_npu_share: 0.95}
