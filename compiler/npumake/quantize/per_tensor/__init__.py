"""The quantizer for real chips, which take one scale for each activation tensor, and round after every operator."""
