"""python -m npumake"""

from npumake.cli.main import main

main()
