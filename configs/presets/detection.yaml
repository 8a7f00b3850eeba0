# Detectors whose samples are prepared arrays, or whose manifest declares its own preprocessing.
{}
