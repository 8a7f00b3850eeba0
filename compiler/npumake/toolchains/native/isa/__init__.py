"""The instruction table and its codec."""
