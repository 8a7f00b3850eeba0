"""The second pass over the samples: weights are fitted to them, and an accuracy budget is met."""
