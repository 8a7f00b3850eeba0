"""Lets qbruntime's scripts run on npumake's simulator. It gives way to the vendor's package."""

from npumake.cli.alias import stand_in

stand_in("qbruntime", "npumake.qb.runtime", as_main=False)
