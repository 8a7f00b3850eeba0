"""The graph views that the dashboard links to. Each is named for all that it shows, so it is drawn only once."""

import re
from collections.abc import Callable, Iterable
from pathlib import Path
from urllib.parse import quote

from npumake.config.resources import PACKAGE
from npumake.errors import NpumakeError, listing, warn
from npumake.files import digest_file, digest_json, write_bytes
from npumake.fleet.results.state import BUILD
from npumake.fleet.stages.table import STAGES
from npumake.regression.snapshot import Snapshot
from npumake.report.regression.records import Place, name_of

_OURS = re.compile(r"[0-9a-f]{24}\.html")
_VIEWER = ("report/assets", "report/view", "report/pages.py")


def graph_views(
    dashboard: Path, build: Snapshot, places: Iterable[Place], say: Callable[[str], None]
) -> dict[Place, str]:
    """Their addresses, relative to the dashboard."""
    folder = dashboard.with_name(f"{dashboard.stem}_files")
    current = _files(folder, build)
    for old in set(folder.glob("*.html")) - set(current.values()):
        if _OURS.fullmatch(old.name):
            old.unlink(missing_ok=True)
    wanted = {place: current[place] for place in places if place in current}
    if missing := [place for place, file in wanted.items() if not file.exists()]:
        say(f"drawing {len(missing)} graph view(s)")
    if lost := [name_of(place) for place in missing if not _draw(place, build, wanted[place])]:
        warn(
            f"the MBLT of {listing(lost)} is changed or gone, so the dashboard has no link to its graph\n  build again"
        )
    return {place: quote(f"{folder.name}/{file.name}") for place, file in wanted.items() if file.exists()}


def _files(folder: Path, build: Snapshot) -> dict[Place, Path]:
    sources = [file for name in _VIEWER for file in (PACKAGE / name, *sorted((PACKAGE / name).rglob("*")))]
    viewer = digest_json([digest_file(file) for file in sources if file.is_file() and file.suffix != ".pyc"])
    return {
        place: folder / f"{digest_json([*place, mblt, viewer])[:24]}.html"
        for place in build.results
        if (mblt := _mblt_files(build, place))
    }


def _mblt_files(build: Snapshot, place: Place) -> dict[str, str]:
    """Their digests, from the last stage that wrote them."""
    files = (item for step in build.steps(place).values() for item in step.files.items())
    return {name: digest for name, digest in files if name.startswith(STAGES["mblt"].file)}


def _draw(place: Place, build: Snapshot, file: Path) -> bool:
    """Write a package's graph view.

    Only from the very MBLT that the build made, since the view is kept under its digest.
    """
    from npumake.graph.mblt import load_mblt  # ONNX is slow to import, and most nights have nothing to draw.
    from npumake.report.view.page import render_page

    name = Path(place[0], str(place[1]), STAGES["mblt"].file)
    try:
        if digest_file(BUILD / name) != _mblt_files(build, place)[name.name]:
            return False
        mblt = load_mblt(BUILD / name)
    except (NpumakeError, OSError):
        return False
    write_bytes(file, render_page(mblt, str(name)))
    return True
