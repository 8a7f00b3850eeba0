"""Says what a model's source is and which files it consists of, without loading a framework."""
