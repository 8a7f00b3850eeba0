"""From a detector's outputs to objects: what all decoders share, and how one is chosen."""
