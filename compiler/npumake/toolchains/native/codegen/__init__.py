"""An integer program becomes instruction bytes for one target."""
