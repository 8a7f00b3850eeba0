"""Says why a step has to run, by comparing its ingredients with those of its last build."""

from collections.abc import Mapping

MAX_NAMED = 4
MAX_VALUE_LENGTH = 40


def why_built(now: Mapping[str, str], before: Mapping[str, str] | None, last_key: str | None, key: str) -> str:
    if last_key == key:
        return "its stored result is missing or damaged"
    if before is None:
        return "it was not built before" if last_key is None else "its inputs changed, and the last result is gone"
    changed = [name for name in {**now, **before} if now.get(name) != before.get(name)]
    if any(" sample " in name for name in changed):  # A new order goes without saying then.
        changed = [name for name in changed if not name.startswith("order of ")]
    changes = [_change(name, before.get(name), now.get(name)) for name in sorted(changed, key=_rank)]
    more = f"; and {len(changes) - MAX_NAMED} more changes" if len(changes) > MAX_NAMED else ""
    return "; ".join(changes[:MAX_NAMED]) + more


def _rank(name: str) -> tuple[bool, str]:
    """A step's own causes come before those that it inherits."""
    return name.startswith("stage "), name


def _change(name: str, old: str | None, new: str | None) -> str:
    if old is None or new is None:
        return f"{name} was {'added' if old is None else 'removed'}"
    kind, _, rest = name.partition(" ")
    if kind == "stage":
        return f"the {rest} stage before it changed"
    if kind == "code":
        return f"the compiler's code in {rest} changed"
    if kind in ("setting", "library") and max(len(old), len(new)) <= MAX_VALUE_LENGTH:
        return f"{name} changed from {old} to {new}"
    return f"{name} changed"
