"""Settings, targets and presets, read from YAML and checked against schemas."""
