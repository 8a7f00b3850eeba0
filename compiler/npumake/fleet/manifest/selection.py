"""Which of a fleet's packages a command is about."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from npumake.errors import ConfigError, suggestion


@dataclass(frozen=True)
class Selection:
    """The models, tags and targets that a command is limited to.

    A package is taken if it fits one entry of each list that is not empty.
    """

    models: Sequence[str] = ()
    """Names or globs. A manifest's name stands for all its variants."""
    tags: Sequence[str] = ()
    targets: Sequence[str] = ()

    def __bool__(self) -> bool:
        return bool(self.models or self.tags or self.targets)

    def takes_name(self, model: str, manifest: str) -> bool:
        return not self.models or any(_fits(pattern, (model, manifest)) for pattern in self.models)

    def takes_tags(self, tags: Iterable[str]) -> bool:
        return not self.tags or not set(self.tags).isdisjoint(tags)

    def takes_target(self, target: str | None) -> bool:
        return not self.targets or target in (None, *self.targets)

    def check(self, names: Collection[str], tags: Collection[str], targets: Collection[str]) -> None:
        """Given all that the fleet has, refuses what fits nothing: a slip must not pass for an empty build."""
        unknown = [
            *(("model", each, names) for each in self.models if not _fits(each, names)),
            *(("tag", each, tags) for each in self.tags if each not in tags),
            *(("target", each, targets) for each in self.targets if each not in targets),
        ]
        if unknown:
            raise ConfigError(
                "\n".join(
                    f'--{kind}: the fleet has no {kind} "{asked}"\n'
                    f"  {suggestion(asked, sorted(known)) if known else f'no manifest gives a {kind}'}"
                    for kind, asked, known in unknown
                )
            )


def _fits(pattern: str, names: Iterable[str]) -> bool:
    return any(name == pattern or fnmatchcase(name, pattern) for name in names)
