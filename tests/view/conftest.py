import shutil
from urllib.parse import urlsplit

import pytest
from viewed import split_model, write_mblt


@pytest.fixture(scope="session")
def split_mblt(tmp_path_factory):
    return write_mblt(split_model(), tmp_path_factory.mktemp("split") / "split.mblt")


@pytest.fixture(scope="module")
def chromium():
    sync_api = pytest.importorskip("playwright.sync_api", reason="playwright is not installed")
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if not program:
        pytest.skip("chromium is not on PATH")
    with sync_api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def tab(chromium):
    """Reaches only files and the loopback address: Netron's own page asks for more."""
    page = chromium.new_page(viewport={"width": 1280, "height": 800})
    page.route(lambda url: urlsplit(url).hostname not in (None, "127.0.0.1"), lambda route: route.abort())
    yield page
    page.close()
