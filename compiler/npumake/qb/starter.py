"""What a vendor's config file says, in a manifest's words."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from npumake.errors import ConfigError, warn
from npumake.qb.targets import scheme_for, target_named
from npumake.toolchains.mobilint.option_values import as_list, read_config, value_of
from npumake.toolchains.mobilint.translate import own_settings

_NO_PLACE = {
    "savePaths": "a build writes to build/MODEL/TARGET/model.mxq",
    "useRandomCalib": "a build calibrates on real samples",
    "imageChannels": "photos are converted to the model's channels",
}


@dataclass(frozen=True)
class Conversion:
    model: str | None
    target: str
    data: list[Path]
    settings: dict[str, Any]


def convert_config(file: Path) -> Conversion:
    given = read_config(file)
    models = as_list(given.pop("modelPaths").value) if "modelPaths" in given else []
    if len(models) > 1:
        raise ConfigError(f"{file}: names {len(models)} models\n  a manifest has one: keep one in modelPaths")
    for key, reason in _NO_PLACE.items():
        if value_of(given, key) != value_of({}, key):
            warn(f"{given[key].where}: is left out: {reason}")
    target = target_named(given.get("targetDevice"))
    settings = {"cpu_offload": False} | own_settings(given)
    settings |= {"scheme": scheme_for(given["inferenceScheme"], target)} if "inferenceScheme" in given else {}
    data = [Path(each) for each in as_list(value_of(given, "calibDataPaths"))]
    return Conversion(models[0].replace("\\", "/") if models else None, target.name, data, settings)


def as_manifests_read(source: Path, folder: Path) -> Path:
    """Give calibration data in a form that manifests read: the vendor's JSON list becomes .npz files in `folder`."""
    from npumake.qb.input_lists import gather_inputs, is_input_list

    if not is_input_list(source):
        return source
    if (samples := folder / f"{source.stem}_samples").exists():
        raise ConfigError(f"{samples}: exists already, and the samples of {source} would go there\n  move it away")
    warn(f"{source}: a manifest takes .npz files in place of such a list, so its samples are copied to {samples}")
    return gather_inputs(source, samples)
