# YOLO detectors that take RGB from 0 to 1, letterboxed to 640×640.
preprocessing:
  - {op: letterbox, height: 640, width: 640, pad_value: 114}
  - {op: normalize, divide: 255, fuse: true}
