"""YOLO11, whose head is YOLOv8's."""

from npumake.evaluate.decoders.yolov8 import fit

__all__ = ["fit"]
