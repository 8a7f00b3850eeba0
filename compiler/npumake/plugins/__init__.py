"""Custom operators. The names in `__all__` are what a plugin's author uses."""

from npumake.plugins.authoring import Tensor, decomposition, kernel, macs, shapes

__all__ = ["Tensor", "decomposition", "kernel", "macs", "shapes"]
