"""What a step's result depends on, and the key that follows from it."""
