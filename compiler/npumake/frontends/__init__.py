"""Source models become static, canonical, checked graphs."""
