"""The primitive IR, as real-valued layers and as an integer program."""
