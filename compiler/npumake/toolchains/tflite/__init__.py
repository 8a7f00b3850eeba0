"""Writes a quantized graph as a TFLite file, wholly in integers, and runs such a file."""
