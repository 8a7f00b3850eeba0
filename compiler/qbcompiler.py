"""Lets qb Compiler's scripts and commands run on npumake. It gives way to the vendor's package."""

from npumake.cli.alias import stand_in

stand_in("qbcompiler", "npumake.qb", as_main=__name__ == "__main__")
