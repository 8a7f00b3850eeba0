"""Exact rewrites of a quantized graph, for what the compilers of real chips handle badly."""
