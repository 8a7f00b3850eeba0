"""Turns the graph's operators into a network of layers with real weights, on which the quantizer works."""
