# A small CNN, trained by the script on scikit-learn's digits (the UCI set by E. Alpaydin and C. Kaynak).
extends: ../defaults.yaml
model: {script: ../../examples/train_digits.py}
targets: [aries-rb, regulus-rb, regulus-ra, cpu-int8, ethos-u55-128]
calibration: {data: ../../examples/data/digits/calib}
compile:
  preprocessing:
    - {op: normalize, divide: 255}
evaluation: {data: ../../examples/data/digits/eval, labels: ../../examples/data/digits/eval.csv, metric: top1}
gates: {max_accuracy_drop: 1.0, min_sqnr_db: 30}
