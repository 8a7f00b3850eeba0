"""Finds manifests, and reads them into records."""
