"""Tries a package on photos, arrays or sentences, and says what its outputs mean."""
