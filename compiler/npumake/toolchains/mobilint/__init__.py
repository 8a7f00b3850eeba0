"""The hand-over to Mobilint's own compiler, and that compiler's options."""
