"""Serves a folder of packages over the KServe v2 protocol, to the clients of Triton Inference Server."""
