"""Imports from `qbcompiler.model_dict`, the vendor's parser: the few names that npumake has, and a refusal."""

from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType

from npumake.qb.feeds import set_attention_mask, wrap_tensor

ROOT = "qbcompiler.model_dict"
_MEMBERS = {
    f"{ROOT}.parser.backend.torch.util": wrap_tensor,
    f"{ROOT}.parser.backend.torch.object_wrapper": set_attention_mask,
}


class InternalsFinder:
    """An import hook for `sys.meta_path`, which makes those modules."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if not f"{name}.".startswith((f"{ROOT}.", f"{ROOT}_legacy.")):
            return None
        if not any(f"{each}.".startswith(f"{name}.") for each in _MEMBERS):
            raise ImportError(
                f"{name}: is inside qb Compiler's own parser, of which npumake has only wrap_tensor and "
                "set_attention_mask\n  vision-language models, which need it, cannot be compiled this way: compile the "
                "vision tower with the preset vision_transformer, and a text decoder with the preset llm",
                name=name,
            )
        return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        """Leave that to Python."""

    def exec_module(self, module: ModuleType) -> None:
        if member := _MEMBERS.get(module.__name__):
            setattr(module, member.__name__, member)
