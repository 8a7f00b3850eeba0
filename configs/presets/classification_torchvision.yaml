# Classifiers trained with torchvision's ImageNet recipe.
preprocessing:
  - {op: resize, size: 256}
  - {op: crop, height: 224, width: 224}
  - {op: normalize, divide: 255, mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225], fuse: true}
