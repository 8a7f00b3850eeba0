"""A package's accuracy beside the float model's."""
