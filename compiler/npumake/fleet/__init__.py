"""Builds of many models: manifests become a plan of keyed steps, whose results live in a store."""
