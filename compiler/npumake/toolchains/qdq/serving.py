"""The program of a worker process:  serving.py SCRIPT DESCRIPTOR

It may run in a vendor's own Python, so it imports nothing of npumake. SCRIPT's `start()` loads the model that lies in
the working folder, and returns a function from a list of arrays to another. Each line on standard input asks for one
run, and each byte on DESCRIPTOR says that a step is done. The process ends with its input, and so with its parent.
"""

import os
import runpy
import sys

import numpy as np

INPUTS, OUTPUTS = "inputs.npz", "outputs.npz"


def serve(script: str, descriptor: int) -> None:
    run = runpy.run_path(script)["start"]()
    os.write(descriptor, b".")
    for _ in sys.stdin:
        with np.load(INPUTS) as given:
            np.savez(OUTPUTS, *run(list(given.values())))
        os.write(descriptor, b".")


if __name__ == "__main__":
    serve(sys.argv[1], int(sys.argv[2]))
