"""Rewrites that keep a graph's meaning, one to a file."""
