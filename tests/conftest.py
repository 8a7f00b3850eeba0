import pytest

from reference import SHARED


@pytest.fixture(autouse=True)
def own_store(monkeypatch):
    """No test may touch the store or the cache of whoever runs it."""
    for name in ("NPUMAKE_STORE", "NPUMAKE_REMOTE_CACHE", "NPUMAKE_REMOTE_CACHE_READ_ONLY"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(scope="session")
def shared():
    if not (SHARED / "models").is_dir():
        pytest.skip(f"the reference models and data are not in {SHARED}: set NPUMAKE_SHARED")
    return SHARED
