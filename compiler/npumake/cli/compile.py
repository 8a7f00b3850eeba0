"""`npumake compile`: compiles one model in one process, with no manifest and no store."""

from pathlib import Path

from npumake import api
from npumake.allocator import reuse_freed_memory
from npumake.cli import options


def compile(
    model: options.Model,
    target_device: options.TargetDevice,
    output: options.Output,
    calib_data_path: options.Samples = None,
    backend: options.Backend = None,
    weights: options.Weights = None,
    model_option: options.ModelOptions = None,
    input_shape: options.Shapes = None,
    input_dtype: options.Types = None,
    input_value: options.Values = None,
    input_from: options.FedFrom = None,
    config_preset: options.Preset = None,
    compile_config: options.Config = None,
    cpu_offload: options.Offload = None,
    min_sqnr_db: options.MinSqnr = None,
    plugin: options.Plugins = None,
    cores: options.Cores = None,
) -> None:
    """Compiles one model to an MXQ package."""
    reuse_freed_memory()
    shapes, values, dtypes, fed = options.input_options(input_shape, input_value, input_dtype, input_from)
    api.compile(
        model,
        calib_data_path=calib_data_path,
        target_device=target_device,
        output=output,
        backend=backend,
        model_options=options.model_options(weights, model_option),
        plugins=plugin,
        input_shapes=shapes,
        input_dtypes=dtypes,
        input_values=values,
        input_from=fed,
        config_preset=config_preset,
        compile_config=compile_config,
        cpu_offload=cpu_offload,
        min_sqnr_db=min_sqnr_db,
        threads=cores,
    )
    summarize(output)


def summarize(output: Path) -> None:
    from npumake.package.mxq import load_mxq
    from npumake.report.package import describe_package
    from npumake.report.package_text import print_package

    print_package(describe_package(load_mxq(output)), f"wrote {output}")
