"""The vendor's functions that read or write presets, configs and MBLTs, and compile nothing."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from npumake import api
from npumake.api import File
from npumake.config.resources import built_in
from npumake.config.settings import Settings, changed_settings
from npumake.errors import warn
from npumake.files import read_text
from npumake.toolchains.mobilint.options import REFUSED_PRESETS
from npumake.toolchains.mobilint.spelling import read_preset, with_defaults, write_config


def list_presets() -> list[dict[str, Any]]:
    """List the vendor's presets, each with its `name`, `description` and whether it is `supported`."""
    about = {name: read_text(file).splitlines()[0].lstrip("# ") for name, file in built_in("preset").items()}
    about |= {name: f"Refused: {reason}." for name, reason in REFUSED_PRESETS.items()}
    return [
        {"name": name, "description": text, "supported": name not in REFUSED_PRESETS} for name, text in about.items()
    ]


def dump_default_config(output_path: File, preset: str | None = None) -> None:
    """Write a config with every default. The target and the offload are left unset, so that an MBLT's apply."""
    write_config(with_defaults(read_preset(preset) if preset else {}), Path(output_path))


def read_provenance(mblt_path: File) -> dict[str, Any]:
    from npumake.graph.mblt import load_mblt

    mblt = load_mblt(Path(mblt_path))
    ports = {"inputs": mblt.body.inputs, "outputs": mblt.body.outputs}
    return {
        **mblt.provenance,
        "target_device": mblt.target.name,
        "cpu_offload": mblt.cpu_offload,
        "segments": [segment.name for segment in mblt.segments],
        "body": {side: {tensor.name: list(tensor.shape) for tensor in each} for side, each in ports.items()},
        "settings": changed_settings(Settings.from_data(mblt.settings)),
    }


def get_body_subgraph(mblt_path: File, output_path: File) -> None:
    """Writes an MBLT that holds the NPU body alone."""
    from npumake.graph.mblt import load_mblt, save_mblt
    from npumake.partition.extract import body_alone

    api.check_output(Path(output_path), mblt_path)
    if len((mblt := load_mblt(Path(mblt_path))).bodies) > 1:
        warn(f"{mblt_path}: has {len(mblt.bodies)} NPU segments, so the heaviest body is written\n  see  npumake parse")
        mblt = api.place(mblt.graph, mblt.target, Settings.from_data({**mblt.settings, "cpu_offload": False}))
    if mblt.settings["preprocessing"] and not set(mblt.body.inputs) <= set(mblt.graph.inputs):
        warn(
            f"{output_path}: starts after the CPU head, so it takes no photos\n  calibrate on arrays of its own inputs"
        )
        mblt = replace(mblt, settings={**mblt.settings, "preprocessing": []})
    save_mblt(body_alone(mblt), Path(output_path))
