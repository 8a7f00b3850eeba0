"""The stages of a build, one module each. Planning imports them all, so each loads the compiler only in `run`."""
