"""From the vendor's options to npumake's settings, with a notice or a refusal for each that does not take effect."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from npumake.config.document import merged
from npumake.config.settings import Quantization, located
from npumake.errors import ConfigError, listing, warn
from npumake.toolchains.mobilint.option_values import OptionValue, OptionValues, document_of, value_of
from npumake.toolchains.mobilint.options import NOTICE, OPTIONS, OWN, REFUSED, Option
from npumake.toolchains.mobilint.preprocessing import own_steps

_PERCENTILE, _LARGEST = "calibration.maxPercentile.percentile", "calibration.maxPercentile.topkRatio"


def own_settings(given: OptionValues) -> dict[str, Any]:
    """The settings that the options ask for, but for the scheme, which depends on the target."""
    asked = list(_asked(given))
    if refusals := [f"{entry.where}: is refused\n  {_text(o)}" for o, entry in asked if o.treatment == REFUSED]:
        raise ConfigError("\n".join(refusals))
    settings = dict(value_of(given, OWN) or {})
    overrides = list(settings.get("quantization", {}).get("overrides", []))
    notices: dict[str, list[str]] = defaultdict(list)
    for option, entry in asked:
        if option.treatment == NOTICE and entry.value not in option.exact:
            notices[_text(option)].append(entry.where)
        part = option.sets(entry.value) if option.sets else {}
        overrides += part.get("quantization", {}).get("overrides", [])
        settings = merged(settings, part)
    for text, places in notices.items():
        warn(f"{listing(places, most=len(places))}: {text}")
    if overrides:
        settings = merged(settings, {"quantization": {"overrides": overrides}})
    if (share := value_of(given, _LARGEST)) and (kept := _percentile(settings.get("quantization", {}))):
        settings = merged(settings, {"quantization": {"percentile": round(100 - (100 - kept) * share, 10)}})
    if "percentile" in (quantization := settings.get("quantization", {})):
        settings["quantization"] = quantization = {"range": "percentile", **quantization}
        if quantization["range"] != "percentile":
            del quantization["percentile"]
            where = given[_PERCENTILE].where if _PERCENTILE in given else "percentile"
            warn(f"{where}: not used, since calibration.mode is not 1")
    return settings | _preprocessing(given)


def _percentile(quantization: Mapping[str, Any]) -> float | None:
    """The percentile that these settings ask for, if any."""
    usual = Quantization().percentile if quantization.get("range") == "percentile" else None
    asked: float | None = quantization.get("percentile", usual)
    return asked


def _text(option: Option) -> str:
    return option.does.replace("`", '"')


def _asked(given: OptionValues) -> Iterator[tuple[Option, OptionValue]]:
    """The options that are given, in the table's order, without those that a section's `apply` turns off."""
    unused: dict[str, list[str]] = defaultdict(list)
    for key, option in OPTIONS.items():
        if key not in given or _is_off(option, given[key].value):
            continue
        sections = (key.rsplit(".", depth)[0] for depth in range(1, key.count(".") + 1))
        switch = next((f"{each}.apply" for each in sections if f"{each}.apply" in OPTIONS), key)
        # What would be refused is let pass only where it is turned off in so many words.
        if switch == key or value_of(given, switch) or (option.treatment == REFUSED and switch not in given):
            yield option, given[key]
        else:
            unused[switch].append(given[key].where)
    for switch, places in unused.items():
        warn(f"{listing(places)}: not used, since {switch} is not true")


def _is_off(option: Option, value: Any) -> bool:
    """Whether a value asks for nothing: it is the default, or what the vendor's own dumps hold for that option."""
    if value == option.default:
        return option.key != "device"
    if option.default is not None or option.sets or option.spells or option.treatment not in (NOTICE, REFUSED):
        return False
    if option.is_keyword:
        return value is False
    return not value or (isinstance(value, dict) and value.get("apply") is False)


def _preprocessing(given: OptionValues) -> dict[str, Any]:
    pipeline = value_of(given, "preprocessing.pipeline") if value_of(given, "preprocessing.apply") else []
    uint8 = given["uint8Input.apply"].value if "uint8Input.apply" in given else None
    inputs, factor = (value_of(given, f"uint8Input.{key}") for key in ("inputs", "divisionFactor"))
    if not (steps := own_steps(pipeline, uint8, inputs, factor)):
        return {}
    if "preprocessing" in (value_of(given, OWN) or {}):
        where = given["preprocessing.pipeline" if pipeline else "uint8Input.apply"].where
        raise ConfigError(f"{where}: {given[OWN].where} has preprocessing too\n  keep one of them")
    where = given["preprocessing.pipeline"].where if pipeline else "uint8Input"
    return located(document_of({}, where), {"preprocessing": steps})
