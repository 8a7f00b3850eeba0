"""qb Compiler's Python interface, translated onto npumake's. `npumake.qb.runtime` is that of qbruntime."""

from npumake.errors import NpumakeError as QBCompilerError
from npumake.qb import calibration, configs
from npumake.qb.calibration import make_calib, make_calib_man
from npumake.qb.compiling import (
    mblt_compile,
    mblt_compile_with_callback,
    mxq_compile,
    mxq_compile_from_mblt,
    mxq_compile_from_source,
    mxq_compile_with_callback,
)
from npumake.qb.configs import (
    BitConfig,
    CalibrationConfig,
    CompileConfig,
    EquivalentTransformationConfig,
    HessianQuantConfig,
    LayerBiasCorrectionConfig,
    LlmConfig,
    ModConfig,
    OptqConfig,
    PreprocessingConfig,
    ResourceManagementConfig,
    SaveSampleConfig,
    SearchWeightScaleConfig,
    Uint8InputConfig,
)
from npumake.qb.feeds import set_attention_mask, wrap_tensor
from npumake.qb.files import dump_default_config, get_body_subgraph, list_presets, read_provenance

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
    "QBCompilerError",
    "ResourceManagementConfig",
    "SaveSampleConfig",
    "SearchWeightScaleConfig",
    "Uint8InputConfig",
    "calibration",
    "configs",
    "dump_default_config",
    "get_body_subgraph",
    "list_presets",
    "make_calib",
    "make_calib_man",
    "mblt_compile",
    "mblt_compile_with_callback",
    "mxq_compile",
    "mxq_compile_from_mblt",
    "mxq_compile_from_source",
    "mxq_compile_with_callback",
    "read_provenance",
    "set_attention_mask",
    "wrap_tensor",
]
