"""Finds what users' code reads while a step runs it, so that the step's key can cover that too."""
