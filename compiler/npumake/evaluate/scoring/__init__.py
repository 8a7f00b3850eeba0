"""Scores a package at its task: what all metrics share, and how one is chosen."""
