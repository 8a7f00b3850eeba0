"""Joins a page's markup, style, scripts and data into one HTML file that works offline."""

from collections.abc import Sequence
from importlib.resources import files
from string import Template

from npumake.files import canonical_json


def one_file(package: str, scripts: Sequence[str], data: object) -> bytes:
    """Build a page from `package`'s assets. Each script uses only what elements.js and those before it define."""
    # With no "<" left in the data, no name can end the script element that holds it.
    text = canonical_json(data).decode().replace("<", r"\u003c")
    script = "\n".join([_asset(str(__package__), "elements.js"), *(_asset(package, name) for name in scripts)])
    page = Template(_asset(package, "page.html"))
    return page.substitute(style=_asset(package, "page.css"), data=text, script=script).encode()


def _asset(package: str, name: str) -> str:
    return (files(package) / "assets" / name).read_text(encoding="utf-8")
