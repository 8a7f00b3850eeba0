"""Real-valued layers and statistics become an integer program."""
