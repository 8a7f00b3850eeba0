"""High effort and budgets for the per-tensor quantizer."""
