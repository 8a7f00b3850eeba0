"""Runs the steps that the store lacks, through Snakemake."""
