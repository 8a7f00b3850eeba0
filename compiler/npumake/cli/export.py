"""`npumake export`: writes a package for other runtimes."""

from pathlib import Path
from typing import Annotated

import typer

from npumake import api
from npumake.cli.serve import require_serve_extra
from npumake.errors import ConfigError
from npumake.report.console import print_line


def export(
    package: Annotated[Path, typer.Argument(help="An MXQ file.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The file to write; with --triton, the folder.")],
    triton: Annotated[bool, typer.Option("--triton", help="Add the model to a Triton model repository.")] = False,
    name: Annotated[str | None, typer.Option("--name", help="Its name there. By default, from the file.")] = None,
) -> None:
    """Writes the same quantized model as standard QDQ ONNX.

    For a runtime that takes only plain int8, compile with  quantization: {profile: symmetric}  or symmetric_per_tensor.
    """
    from npumake.graph.storage import save_graph
    from npumake.package.mxq import load_mxq

    if triton:
        return _export_to_triton(package, output, name)
    if name is not None:
        raise ConfigError("--name is a model's name in a Triton repository\n  add --triton, or leave it out")
    api.check_output(output, package)
    graph = api.export(load_mxq(package))
    save_graph(graph, output)
    return print_line(f"wrote {output}: QDQ ONNX, opset {graph.opset}")


def _export_to_triton(file: Path, repository: Path, name: str | None) -> None:
    require_serve_extra("--triton")
    from npumake.package.mxq import load_mxq
    from npumake.serve.triton import write_model

    if repository.is_file() or repository.suffix.lower() == ".onnx":
        raise ConfigError(f"{repository}: a Triton model repository is a folder\n  give --output one, as in  models")
    if name is not None and (Path(name).name != name or name[:1] in ("", ".")):
        raise ConfigError(
            f'--name: "{name}" cannot be a folder of the repository\n  give a plain name, as in  detector'
        )
    package, folder = load_mxq(file), file.absolute().parent
    was_built = file.stem == "model" and folder.name == package.target.name
    own = folder.parent.resolve().name if was_built else file.stem
    print_line(f"wrote {write_model(package, repository, name or own)}: config.pbtxt and QDQ ONNX")
