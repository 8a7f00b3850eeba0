"""How a step's key is made, and how a stored result is found for a step whose dependencies only a run reveals.

The *declared key* covers what the manifest says of a step, and the keys of the steps before it. For most steps that is
the whole key. A step that runs users' code is watched, and is stored under its declared key followed by a digest of
its dependencies. Until it has run, the declared key names its job.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache
from hashlib import sha256
from typing import Protocol

from npumake.files import digest_json
from npumake.fleet.keys.dependencies.values import dependencies_among, value_now
from npumake.fleet.keys.digests import Digests
from npumake.fleet.keys.ingredients import Ingredients, by_name

_DECLARED_LENGTH = 32


class Cache(Protocol):
    """The store, or a remote cache."""

    def keys(self, stage: str) -> Iterable[str]: ...

    def ingredients(self, stage: str, key: str) -> Ingredients | None: ...


def declared_key(stage: str, inputs_digest: str, upstream_keys: Iterable[str]) -> str:
    return sha256(" ".join([stage, inputs_digest, *upstream_keys]).encode()).hexdigest()[:_DECLARED_LENGTH]


def watched_key(declared: str, dependencies: Ingredients) -> str:
    return declared + digest_json(by_name(dependencies))[:16]


class EarlierRuns:
    """The results that some caches hold. A later cache is asked only for what those before it lack."""

    def __init__(self, caches: Sequence[Cache], digests: Digests) -> None:
        self._caches, self._listed = caches, cache(self._list)
        self._value_now = cache(lambda name: value_now(name, digests))  # A fleet's steps share most of these.

    def has(self, stage: str, key: str) -> bool:
        declared = key[:_DECLARED_LENGTH]
        return any(key in self._listed(number, stage)[declared] for number in range(len(self._caches)))

    def dependencies(self, stage: str, key: str, declared: Ingredients) -> Ingredients | None:
        """The dependencies of a stored run with this declared key and these ingredients, if none has changed since."""
        for number, each in enumerate(self._caches):
            for candidate in self._listed(number, stage)[key]:
                dependencies = dependencies_among(each.ingredients(stage, candidate) or {}, declared)
                unchanged = (self._value_now(name) == value for name, value in dependencies.items())
                if watched_key(key, dependencies) == candidate and all(unchanged):
                    return dependencies
        return None

    def _list(self, number: int, stage: str) -> defaultdict[str, list[str]]:
        by_declared_key = defaultdict(list)
        for key in sorted(self._caches[number].keys(stage)):
            by_declared_key[key[:_DECLARED_LENGTH]].append(key)
        return by_declared_key
