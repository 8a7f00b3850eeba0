"""The MXQ format."""
