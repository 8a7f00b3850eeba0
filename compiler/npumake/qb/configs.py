"""The vendor's config classes. Their fields and inner classes come from the table of options."""

import os
from copy import deepcopy
from functools import cache
from pathlib import Path
from typing import Any, ClassVar, Self

from npumake.errors import suggestion
from npumake.toolchains.mobilint.option_values import (
    OptionValue,
    OptionValues,
    document_of,
    folded,
    members,
    nested,
    read_config,
    read_options,
    snake,
)
from npumake.toolchains.mobilint.options import OPTIONS
from npumake.toolchains.mobilint.spelling import read_preset, with_defaults

__all__ = [
    "BitConfig",
    "CalibrationConfig",
    "CompileConfig",
    "EquivalentTransformationConfig",
    "HessianQuantConfig",
    "LayerBiasCorrectionConfig",
    "LlmConfig",
    "ModConfig",
    "OptqConfig",
    "PreprocessingConfig",
    "ResourceManagementConfig",
    "SaveSampleConfig",
    "SearchWeightScaleConfig",
    "Uint8InputConfig",
]


class _Attributes(dict[str, Any]):
    """A part of a config whose keys npumake stores without checking them."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"{name} is not set")
        return self[name]

    def __setattr__(self, name: str, value: Any) -> None:
        self[name] = value


class _ConfigSection(type):
    """`BitConfig.Transformer.Weight` is the class of the section bit.transformer.weight."""

    _section: str

    def __getattr__(cls, name: str) -> Any:
        key = members(cls._section).get(folded(name)) if name[0].isupper() else None
        if key is None:
            raise AttributeError(f"{cls.__name__} has no {name}")
        return _class_of(key)


@cache
def _class_of(key: str) -> Any:
    last = key.rpartition(".")[2]
    name = last[0].upper() + last[1:] + "Config" * (last == key)
    return _Attributes if key in OPTIONS else _ConfigSection(name, (_Config,), {"_section": f"{key}."})


class _Config(metaclass=_ConfigSection):
    """Fields may be written in snake_case or camelCase. A section that is read from it is a view of it."""

    _section: ClassVar[str] = ""
    _given: OptionValues

    def __init__(self, **fields: Any) -> None:
        self._given = read_options(document_of(fields, type(self).__name__), self._section)

    @classmethod
    def _of(cls, given: OptionValues) -> Self:
        config = cls()
        config._given = given
        return config

    @classmethod
    def model_validate(cls, data: Any) -> Self:
        return cls._of(read_options(document_of(data, cls.__name__), cls._section))

    def model_dump(self, *, by_alias: bool = False, exclude_unset: bool = False) -> dict[str, Any]:
        given = {key: entry.value for key, entry in self._given.items() if entry.value or entry.where}
        values = {
            key.removeprefix(self._section): value
            for key, value in (given if exclude_unset else with_defaults(self._given)).items()
            if key.startswith(self._section)
        }
        return nested({key if by_alias else snake(key): value for key, value in values.items()})

    def __getattr__(self, name: str) -> Any:
        key = self._key(name)
        if key not in OPTIONS:
            return _class_of(key)._of(self._given)
        option = OPTIONS[key]
        if key not in self._given and (isinstance(option.default, list) or option.schema.get("type") == "object"):
            lent = deepcopy(option.default) if isinstance(option.default, list) else _Attributes()
            self._given[key] = OptionValue(lent, "")  # It counts as given once the caller has filled it.
        return self._given[key].value if key in self._given else option.default

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "_given":
            return object.__setattr__(self, name, value)
        key, given = self._key(name), read_options(document_of({name: value}, type(self).__name__), self._section)
        for old in [each for each in self._given if f"{each}.".startswith(f"{key}.")]:
            del self._given[old]
        return self._given.update(given)

    def _key(self, name: str) -> str:
        known = members(self._section)
        if name.startswith("_") or folded(name) not in known:
            fields = (snake(key.removeprefix(self._section)) for key in known.values())
            raise AttributeError(f'{type(self).__name__} has no field "{name}"\n  {suggestion(name, fields)}')
        return known[folded(name)]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Config) and self.model_dump() == other.model_dump()

    def __repr__(self) -> str:
        fields = ", ".join(f"{key}={value!r}" for key, value in self.model_dump(exclude_unset=True).items())
        return f"{type(self).__name__}({fields})"


class CompileConfig(_Config):
    @classmethod
    def from_file(cls, path: str | os.PathLike[str]) -> Self:
        return cls._of(read_config(Path(path)))

    @classmethod
    def from_preset(cls, name: str) -> Self:
        return cls._of(read_preset(name))


BitConfig = CompileConfig.Bit
CalibrationConfig = CompileConfig.Calibration
EquivalentTransformationConfig = CompileConfig.EquivalentTransformation
HessianQuantConfig = OptqConfig = CompileConfig.HessianQuant
LayerBiasCorrectionConfig = CompileConfig.LayerBiasCorrection
LlmConfig = CompileConfig.Llm
ModConfig = CompileConfig.Mod
PreprocessingConfig = CompileConfig.Preprocessing
ResourceManagementConfig = CompileConfig.ResourceManagement
SaveSampleConfig = CompileConfig.SaveSample
SearchWeightScaleConfig = CompileConfig.SearchWeightScale
Uint8InputConfig = CompileConfig.Uint8Input
