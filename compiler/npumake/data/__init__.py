"""Samples and labels, from users' files to model inputs."""
