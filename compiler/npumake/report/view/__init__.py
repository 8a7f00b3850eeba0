"""An MBLT as a web page: the laid-out graph, with where each node runs and why."""
