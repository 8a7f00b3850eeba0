"""One file per operator family: its constraints, its cost and its lowering to primitives."""
