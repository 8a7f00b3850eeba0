"""Joins a scene and the files in `assets/` into one HTML file."""

from importlib.resources import files
from string import Template

from npumake.files import canonical_json
from npumake.graph.mblt import Mblt
from npumake.report.view.scene import scene_of

_SCRIPTS = ("elements.js", "geometry.js", "camera.js", "drawing.js", "minimap.js", "panel.js", "search.js", "main.js")
"""Each uses only what those before it define."""


def render_page(mblt: Mblt, title: str) -> bytes:
    # With no "<" left in the data, no name can end the script element that holds it.
    scene = canonical_json(scene_of(mblt, title)).decode().replace("<", r"\u003c")
    script = "\n".join(map(_asset, _SCRIPTS))
    return Template(_asset("page.html")).substitute(style=_asset("page.css"), scene=scene, script=script).encode()


def _asset(name: str) -> str:
    return (files(__package__) / "assets" / name).read_text(encoding="utf-8")
