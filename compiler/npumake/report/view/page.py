"""The graph view, as one HTML file."""

from npumake.graph.mblt import Mblt
from npumake.report.pages import one_file
from npumake.report.view.scene import scene_of

_SCRIPTS = ("names.js", "geometry.js", "camera.js", "drawing.js", "minimap.js", "panel.js", "search.js", "main.js")


def render_page(mblt: Mblt, title: str) -> bytes:
    return one_file(str(__package__), _SCRIPTS, scene_of(mblt, title))
