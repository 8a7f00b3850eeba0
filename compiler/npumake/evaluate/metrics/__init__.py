"""One file for each metric. Its name is what `evaluation.metric` takes, and it defines `METRIC`."""
