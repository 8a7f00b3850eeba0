import pytest

from reference import SHARED


@pytest.fixture(autouse=True)
def own_store(monkeypatch):
    """No test may touch the store of whoever runs it."""
    monkeypatch.delenv("NPUMAKE_STORE", raising=False)


@pytest.fixture(scope="session")
def shared():
    if not (SHARED / "models").is_dir():
        pytest.skip(f"the reference models and data are not in {SHARED}: set NPUMAKE_SHARED")
    return SHARED
