"""Where results are kept by key: the local store and the remote cache."""
