"""How a target's cores share the work."""

from dataclasses import dataclass

from npumake.config.target import NativeTarget, Target
from npumake.errors import ConfigError, listing

ALL = "all"


@dataclass(frozen=True)
class Scheme:
    name: str
    cores: int
    """That share one input."""
    batch: int = 1
    """Inputs that run side by side, each on a core of its own."""
    in_one_cluster: bool = True

    def fits(self, target: NativeTarget) -> bool:
        return self.cores * self.batch <= max(target.cores // (target.clusters if self.in_one_cluster else 1), 1)


SCHEMES = {
    scheme.name: scheme
    for scheme in (Scheme("single", 1), Scheme("multi", 1, 4), Scheme("global4", 4), Scheme("global8", 8, 1, False))
}


def schemes_for(asked: str, target: Target) -> list[Scheme]:
    """List the schemes to compile for. `all` stands for every one that the target has."""
    if not isinstance(target, NativeTarget):
        if asked not in (ALL, "single"):
            raise ConfigError(
                f"the scheme {asked} is for npumake's own targets, and on {target.name} the runtime shares the work\n"
                "  choose single or all"
            )
        return [SCHEMES["single"]]
    possible = [scheme for scheme in SCHEMES.values() if scheme.fits(target)]
    if chosen := [scheme for scheme in possible if asked in (ALL, scheme.name)]:
        return chosen
    scheme = SCHEMES[asked]
    raise ConfigError(
        f"the scheme {asked} needs {scheme.cores * scheme.batch} cores{' in one cluster' * scheme.in_one_cluster}, and "
        f"{target.name} has {target.cores} in {target.clusters}\n"
        f"  choose from: {listing([*(each.name for each in possible), ALL])}"
    )
