"""From npumake's settings to the vendor's options: for presets, for what an MBLT remembers, and for config files."""

import json
from collections.abc import Callable, Mapping
from copy import deepcopy
from pathlib import Path
from typing import Any

import yaml

from npumake.config.named import find
from npumake.config.settings import read_settings
from npumake.errors import ConfigError, collected_warnings
from npumake.files import write_bytes
from npumake.toolchains.mobilint.option_values import GROUPS, OptionValue, OptionValues, nested
from npumake.toolchains.mobilint.options import LAYER_LISTS, LLM_LENGTHS, OPTIONS, OWN, RANGES, REFUSED_PRESETS, ROLES
from npumake.toolchains.mobilint.preprocessing import vendor_keys
from npumake.toolchains.mobilint.translate import own_settings


def _overrides(overrides: list[Mapping[str, Any]]) -> dict[str, Any]:
    roles, lists = ({own: vendor for vendor, own in table.items()} for table in (ROLES, LAYER_LISTS))
    keys = {}
    for override in overrides:
        for key in sorted(override.keys() - {"role", "match"}):
            if "role" in override:
                keys[f"bit.transformer.{key.removesuffix('_bits')}.{roles[override['role']]}"] = override[key]
            elif name := lists.get((key, override[key])):
                keys[f"bit.layerOverrides.{name}"] = override["match"]
    return keys


_SPELLINGS: dict[str, Callable[[Any], dict[str, Any]]] = {
    "cpu_offload": lambda on: {"cpuOffload": on},
    "device": lambda name: {"device": name},
    "preprocessing": vendor_keys,
    "quantization.range": lambda name: {"calibration.mode": RANGES.index(name)},
    "quantization.percentile": lambda cent: {"calibration.maxPercentile.percentile": round(cent / 100, 12)},
    "quantization.channel_scales": lambda on: {"calibration.method": 2 + on},
    "quantization.effort": lambda effort: {"hessianQuant.apply": effort == "high"},
    "quantization.overrides": _overrides,
}


def vendor_options(settings: Mapping[str, Any], where: str) -> OptionValues:
    """Translates settings into the vendor's options. What those cannot say exactly goes under `npumake`."""
    rest = deepcopy(dict(settings))
    keys = {"inferenceScheme": rest.pop("scheme")} if "scheme" in rest else {}
    if (llm := rest.get("llm")) is not None:
        keys |= {"llm.apply": True} | {
            f"llm.attributes.{k}": llm.pop(own) for own, k in LLM_LENGTHS.items() if own in llm
        }
    for path, spell in _SPELLINGS.items():
        section, _, name = path.rpartition(".")
        if name in (holder := rest.get(section, {}) if section else rest):
            spelled = spell(holder[name])
            with collected_warnings() as notices:
                again = own_settings({key: OptionValue(value, where) for key, value in spelled.items()})
            if not notices and (again.get(section, {}) if section else again).get(name) == holder[name]:
                keys |= spelled
                del holder[name]
    keys |= {OWN: own} if (own := {key: value for key, value in rest.items() if value != {}}) else {}
    return {key: OptionValue(value, f"{where}: {key}") for key, value in keys.items()}


def read_preset(name: str) -> OptionValues:
    if name in REFUSED_PRESETS:
        raise ConfigError(f'the preset "{name}" is refused\n  {REFUSED_PRESETS[name]}')
    return vendor_options(read_settings(find("preset", name)), f"preset {name}")


def with_defaults(given: OptionValues) -> dict[str, Any]:
    """Every option's value by key, in the table's order, with defaults for those that are not given."""
    values = {key: given[key].value if key in given else o.default for key, o in OPTIONS.items() if not o.is_keyword}
    return {key: deepcopy(value) for key, value in values.items() if value is not None}


def write_config(values: Mapping[str, Any], file: Path) -> None:
    """Writes a config, grouped as the vendor's dumps are. The suffix picks YAML or JSON."""
    groups = {section: f"{group}." for group, sections in GROUPS.items() for section in sections}
    tree = nested({groups.get(key.partition(".")[0], "") + key: value for key, value in values.items()})
    is_yaml = file.suffix.lower() in (".yaml", ".yml")
    text = yaml.safe_dump(tree, sort_keys=False, allow_unicode=True) if is_yaml else json.dumps(tree, indent=2) + "\n"
    write_bytes(file, text.encode())
