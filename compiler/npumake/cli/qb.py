"""qb Compiler's command line, which `qbcompiler` and `python -m qbcompiler` run."""

import json
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any

import typer
from typer import Option

from npumake import api, qb
from npumake.allocator import reuse_freed_memory
from npumake.cli.doctor import doctor
from npumake.cli.messages import collect_garbage_seldom, reported_errors
from npumake.cli.options import MinSqnr, Shapes, input_settings
from npumake.report.console import print_line, print_table
from npumake.version import __version__

app = typer.Typer(
    help="qb Compiler's commands, run by npumake.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Model = Annotated[str, Option("--model", help="The source model.")]
Mblt = Annotated[Path, Option("--mblt", help="An MBLT that parse wrote.")]
Output = Annotated[Path, Option("--output", help="The file to write.")]
Package = Annotated[Path | None, Option("--output", help="The MXQ to write. By default, the config's or tmp.mxq.")]
Backend = Annotated[str | None, Option(help="onnx, tf, tflite, torchscript or torch. By default, from the file.")]
Target = Annotated[str | None, Option(help="aries-rb, regulus-rb or regulus-ra.")]
Device = Annotated[str | None, Option(help="cpu or gpu. npumake compiles on the CPU either way.")]
Preset = Annotated[str | None, Option(help="One of those that the command presets lists.")]
Config = Annotated[Path | None, Option(help="A YAML or JSON config, over the preset.")]
Offload = Annotated[bool | None, Option("--cpu-offload/--no-cpu-offload", help="Packages the CPU head and tail.")]
Samples = Annotated[list[Path] | None, Option(help="A folder, or a .txt or .json list. Repeatable.")]
Random = Annotated[bool | None, Option("--use-random-calib/--no-use-random-calib", help="For a smoke test.")]
Record = Annotated[Path | None, Option(help="Also writes the config as it was resolved.")]


@app.command()
def compile(
    context: typer.Context,
    model: Model,
    output: Package = None,
    backend: Backend = None,
    target_device: Target = None,
    device: Device = None,
    cpu_offload: Offload = None,
    config_preset: Preset = None,
    compile_config: Config = None,
    calib_data_path: Samples = None,
    use_random_calib: Random = None,
    config_save_path: Record = None,
    min_sqnr_db: MinSqnr = None,
    input_shape: Shapes = None,
) -> None:
    """Parses and quantizes: from a model to an MXQ."""
    _summarize(qb.mxq_compile(model, save_path=output, **_keywords(context)))


@app.command()
def parse(
    context: typer.Context,
    model: Model,
    output: Output,
    backend: Backend = None,
    target_device: Target = None,
    device: Device = None,
    cpu_offload: Offload = None,
    config_preset: Preset = None,
    compile_config: Config = None,
    input_shape: Shapes = None,
) -> None:
    """From a model to an MBLT. Explains the CPU/NPU split."""
    _parse(model, output, context)
    print_line(f"wrote {output}")


@app.command()
def quantize(
    context: typer.Context,
    mblt: Mblt,
    output: Package = None,
    target_device: Target = None,
    device: Device = None,
    config_preset: Preset = None,
    compile_config: Config = None,
    calib_data_path: Samples = None,
    use_random_calib: Random = None,
    config_save_path: Record = None,
    min_sqnr_db: MinSqnr = None,
) -> None:
    """From an MBLT to an MXQ, with the MBLT's target and CPU/NPU boundary."""
    _summarize(qb.mxq_compile_from_mblt(mblt, save_path=output, **_keywords(context)))


@app.command()
def validate(
    context: typer.Context,
    model: Model,
    backend: Backend = None,
    target_device: Target = None,
    input_shape: Shapes = None,
) -> None:
    """Checks that a model can be parsed for the target, and explains its CPU/NPU split. Keeps no file."""
    with TemporaryDirectory(prefix="npumake-") as scratch:
        _parse(model, Path(scratch, "model.mblt"), context)
    print_line(f"{model} is valid")


app.command("check")(doctor)


@app.command()
def dump_config(output: Output, preset: Preset = None) -> None:
    """Writes a config to edit. The suffix picks YAML or JSON."""
    qb.dump_default_config(output, preset)
    print_line(f"wrote {output}")


@app.command()
def info(mblt: Mblt) -> None:
    """Prints an MBLT's provenance, as JSON."""
    typer.echo(json.dumps(qb.read_provenance(mblt), indent=2))


@app.command()
def presets() -> None:
    """Lists the presets."""
    print_table(("Preset", "For"), ((each["name"], each["description"]) for each in qb.list_presets()))


@app.command()
def extract_body(mblt: Mblt, output: Output) -> None:
    """Writes an MBLT that holds the NPU body alone."""
    qb.get_body_subgraph(mblt, output)
    print_line(f"wrote {output}")


def _keywords(context: typer.Context) -> dict[str, Any]:
    """The flags are the functions' keywords, but for --input-shape, which stands for feed_dict."""
    given = {name: value for name, value in context.params.items() if value not in (None, (), [])}
    if shapes := given.pop("input_shape", None):
        given["feed_dict"] = input_settings(list(shapes), None)
    return {name: value for name, value in given.items() if name not in ("model", "mblt", "output")}


def _parse(model: str, output: Path, context: typer.Context) -> None:
    from npumake.graph.mblt import load_mblt
    from npumake.report.partition import print_partition

    qb.mblt_compile(model, output, **_keywords(context))
    print_partition(api.report_partition(load_mblt(output)), Path(model).name, with_warnings=False)


def _summarize(file: str) -> None:
    from npumake.package.mxq import load_mxq
    from npumake.report.package import describe_package
    from npumake.report.package_text import print_package

    print_package(describe_package(load_mxq(Path(file))), f"wrote {file}")


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"npumake {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, Option("--version", callback=_print_version, help="Prints npumake's version.")] = False,
) -> None:
    pass


def main() -> None:
    collect_garbage_seldom()
    reuse_freed_memory()
    with reported_errors():
        app(prog_name="python -m qbcompiler")
