"""Resolves a call's options, in the vendor's order: keyword, sub-config, file, preset, default."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from npumake.config.schema import problems_in
from npumake.errors import ConfigError, listing, suggestion, warn
from npumake.toolchains.mobilint.option_values import (
    OptionValue,
    OptionValues,
    document_of,
    folded,
    layered,
    members,
    read_config,
    read_options,
    snake,
    value_of,
)
from npumake.toolchains.mobilint.options import OPTIONS, OWN
from npumake.toolchains.mobilint.spelling import read_preset

_NAMED = ("backend", "config_preset", "compile_config", "calib_data_path", "save_path", "target_device")


def resolve(keywords: Mapping[str, Any]) -> OptionValues:
    rest = {name: value for name, value in keywords.items() if value is not None}
    preset, config = rest.pop("config_preset", None), rest.pop("compile_config", None)
    base, top = read_preset(str(preset)) if preset else {}, _config(config)
    if preset and config is not None:
        changed = [key for key in base if key in top and top[key].value != base[key].value]
        warn(
            f"both the preset {preset} and a config are given, and the config wins over the preset"
            + (f" in {listing(changed)}" if changed else "")
            + "\n  qb Compiler would pass over the config"
        )
    sections, plain, problems = OptionValues(), OptionValues(), list[str]()
    for name, value in rest.items():
        try:
            layer = sections if name.endswith("_config") else plain
            for key, entry in _keyword(name, value).items():
                if key in layer and layer[key].value != entry.value:
                    raise ConfigError(f"{name}: sets {key} otherwise than {layer[key].where}\n  keep one of them")
                layer[key] = entry
        except ConfigError as error:
            problems.append(str(error))
    if problems:
        raise ConfigError("\n".join(problems))
    given = layered(base, top, sections, plain)
    device = (value_of(given, OWN) or {}).get("device", OPTIONS["device"].default)
    return layered({"device": OptionValue(device, "device")}, given)


def _config(config: Any) -> OptionValues:
    if isinstance(config, str | os.PathLike):
        return read_config(Path(config))
    return read_options(document_of({} if config is None else config, "compile_config"))


def _keyword(name: str, value: Any) -> OptionValues:
    if (option := OPTIONS.get(name)) and option.is_keyword:
        if not option.schema:
            return {name: OptionValue(value, name)}
        document = document_of(value, name)
        if problems := problems_in(document, (), option.schema):
            raise ConfigError("\n".join(problems))
        spelled = option.spells(document.data) if option.spells else {}
        return {key: OptionValue(each, name) for key, each in {name: document.data, **spelled}.items()}
    key = members("").get(folded(name.removesuffix("_config")))
    if key is None or (key not in OPTIONS and not name.endswith("_config")):
        known = [*_NAMED, *(each for each, option in OPTIONS.items() if option.is_keyword)]
        known += [snake(each) + "_config" * (each not in OPTIONS) for each in members("").values()]
        raise ConfigError(f"{name}: unknown keyword\n  {suggestion(name, known)}")
    if key in OPTIONS:
        return read_options(document_of({name.removesuffix("_config"): value}, ""))
    return read_options(document_of(value, name), f"{key}.")
