"""The seeds of the property tests."""

import pytest

QUICK = 8


def seeds(all_of_them):
    """As a test's parameters, of which `make test` runs the first few and `make test-all` the rest."""
    ordered = sorted(all_of_them)
    return [*ordered[:QUICK], *(pytest.param(seed, marks=pytest.mark.slow) for seed in ordered[QUICK:])]
