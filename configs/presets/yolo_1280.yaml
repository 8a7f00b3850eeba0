# YOLO detectors that take RGB from 0 to 1, letterboxed to 1280×1280.
preprocessing:
  - {op: letterbox, height: 1280, width: 1280, pad_value: 114}
  - {op: normalize, divide: 255, fuse: true}
