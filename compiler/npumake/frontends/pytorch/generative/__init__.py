"""Converts a Transformers model that writes text, by recording one run of it. No family of models is known by name."""
