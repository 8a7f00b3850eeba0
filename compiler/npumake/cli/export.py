"""`npumake export`: writes a package for other runtimes."""

from pathlib import Path
from typing import Annotated

import typer

from npumake import api
from npumake.cli.serve import require_serve_extra
from npumake.errors import ConfigError, listing
from npumake.report.console import print_line


def export(
    package: Annotated[Path, typer.Argument(help="An MXQ file.")],
    output: Annotated[
        Path, typer.Option("--output", "-o", help="The file to write; with --deploy or --triton, the folder.")
    ],
    deploy: Annotated[bool, typer.Option("--deploy", help="Write a real chip's files, as in deploy/.")] = False,
    triton: Annotated[bool, typer.Option("--triton", help="Add the model to a Triton model repository.")] = False,
    name: Annotated[str | None, typer.Option("--name", help="Its name there. By default, from the file.")] = None,
) -> None:
    """Writes the same quantized model as standard QDQ ONNX, or the files that a real chip loads.

    For a runtime that takes only plain int8, compile with  quantization: {profile: symmetric}  or symmetric_per_tensor.
    """
    from npumake.graph.storage import save_graph
    from npumake.package.mxq import load_mxq

    if triton and deploy:
        raise ConfigError("--deploy and --triton write different folders\n  give one of them")
    if triton:
        return _export_to_triton(package, output, name)
    if name is not None:
        raise ConfigError("--name is a model's name in a Triton repository\n  add --triton, or leave it out")
    if deploy:
        return _export_deploy_folder(package, output)
    api.check_output(output, package)
    graph = api.export(load_mxq(package))
    save_graph(graph, output)
    return print_line(f"wrote {output}: QDQ ONNX, opset {graph.opset}")


def _export_deploy_folder(file: Path, folder: Path) -> None:
    from npumake.package.deploy_folder import write_deploy_folder
    from npumake.package.model_json import MODEL_JSON
    from npumake.package.mxq import load_mxq

    if folder.is_file():
        raise ConfigError(f"{folder}: is a file, and the deployed files go into a folder\n  give --output one")
    package = load_mxq(file)
    # A source model is often called model.onnx too.
    taken = [name for name in package.deployed_files if (folder / name).exists()]
    if taken and not (folder / MODEL_JSON).exists():
        raise ConfigError(f"{folder}: already has {listing(taken)}, from no earlier export\n  give a new folder")
    write_deploy_folder(package, folder)
    print_line(f"wrote {folder}: {listing(sorted(package.deployed_files))}")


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
