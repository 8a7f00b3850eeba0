"""What each family of targets brings: its constraints, its quantization rules, its emitter and its runner."""
