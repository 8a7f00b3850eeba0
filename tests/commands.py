"""Runs the command line as users do: in a process of its own."""

import os
import subprocess
import sys


def npumake(*arguments, cwd=None, status=0, env=None):
    """Checks the exit status and that no traceback shows. Gives all that was printed."""
    command = [sys.executable, "-m", "npumake", *map(str, arguments)]
    run = subprocess.run(command, cwd=cwd, env=os.environ | (env or {}), capture_output=True, text=True, timeout=900)
    printed = run.stdout + run.stderr
    assert run.returncode == status, printed
    assert "Traceback" not in printed, printed
    return printed
