"""One file for each family of detectors. Its name is what `evaluation.decoder` takes, and it defines `fit`."""
