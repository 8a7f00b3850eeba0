"""One streaming pass over samples, into statistics."""
