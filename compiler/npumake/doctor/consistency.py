"""Installs that do not fit together, as far as metadata shows. What npumake does not use is left alone."""

import shlex
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from npumake.doctor.installed import FAMILIES, Installed, pip
from npumake.errors import listing
from npumake.report.doctor import Check

AREA = "install"


def check_consistency(installed: Installed, roots: Sequence[str], extras: Sequence[str]) -> list[Check]:
    """Check that the installed distributions meet each other's requirements.

    `roots` are the distributions that npumake uses directly, and `extras` those of its extras that are there.
    """
    used = installed.closure(["npumake", *roots])
    found = [
        *_requirements(installed, used, extras),
        *_tf_keras(installed),
        *_rivals(installed),
        *_leftovers(installed, used),
    ]
    return found or [Check(AREA, "requirements", "ok", f"{len(used)} distributions fit together")]


def _requirements(installed: Installed, used: Sequence[str], extras: Sequence[str]) -> Iterator[Check]:
    wanted: dict[str, dict[str, Requirement]] = defaultdict(dict)
    for extra in extras:  # Any part of an extra may be absent, but what is there must be recent enough.
        for each in installed.requirements("npumake", extra):
            if provider := installed.provider(each.name):
                wanted[provider]["npumake"] = each
    for user in used:
        for each in installed.requirements(user):
            name = installed.provider(each.name) or canonicalize_name(each.name)
            if not (user == "tf-keras" and name in FAMILIES["tensorflow"]):
                wanted[name][user] = each
    for name, users in wanted.items():
        if check := _requirement(name, installed.versions.get(name), users):
            yield check


def _requirement(name: str, version: str | None, users: Mapping[str, Requirement]) -> Check | None:
    unmet = [
        f"{user} needs {each.specifier or 'it'}"
        for user, each in users.items()
        if version is None or (each.specifier and not each.specifier.contains(version, prereleases=True))
    ]
    every = SpecifierSet(",".join({str(each.specifier) for each in users.values()}))
    detail = f"is {version or 'not installed'}, but {listing(unmet, most=3)}"
    return Check(AREA, name, "broken", detail, pip("install", f"{name}{every}")) if unmet else None


def _tf_keras(installed: Installed) -> Iterator[Check]:
    """Check that tf-keras matches TensorFlow.

    Each tf-keras works with the TensorFlow of its own number, which not every release of it declares.
    """
    tensorflow, keras = installed.provider("tensorflow"), installed.versions.get("tf-keras")
    if tensorflow and keras and installed.series("tf-keras") != (series := installed.series(tensorflow)):
        detail = f"is {keras}, which does not match {installed.described([tensorflow])}"
        yield Check(AREA, "tf-keras", "broken", detail, pip("install", "--no-deps", f"tf-keras=={series}.*"))


def _rivals(installed: Installed) -> Iterator[Check]:
    """tf-keras itself puts tensorflow beside tensorflow-cpu, which does no harm within one series, such as 2.22."""
    for module, family in FAMILIES.items():
        present = [name for name in family if name in installed.versions]
        if len(present) > 1 and (module == "onnxruntime" or len({installed.series(name) for name in present}) > 1):
            kept = f"{present[0]}=={installed.versions[present[0]]}"
            command = f"{pip('uninstall', '-y', *present)} && {pip('install', kept)}"
            yield Check(
                AREA, module, "broken", f"{installed.described(present)} write over each other's files", command
            )


def _leftovers(installed: Installed, used: Sequence[str]) -> Iterator[Check]:
    """Two versions in one folder are what an interrupted upgrade leaves. Cache keys may then name the wrong one."""
    for name in used:
        folder = installed.copies[name][0].locate_file("")
        versions = sorted({each.version for each in installed.copies[name] if each.locate_file("") == folder})
        if len(versions) > 1:
            records = [str(each) for each in Path(str(folder)).glob("*.dist-info") if _is_of(each, name)]
            command = f"{shlex.join(['rm', '-r', *sorted(records)])} && {installed.reinstall(name)}"
            yield Check(AREA, name, "broken", f"is recorded as both {' and '.join(versions)}", command)


def _is_of(record: Path, name: str) -> bool:
    return canonicalize_name(record.stem.rpartition("-")[0]) == name
