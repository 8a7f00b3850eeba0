"""Baselines, what got worse since one and why, and the history of runs."""
