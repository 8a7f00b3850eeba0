"""Copies the plain data out of a torch.export file, so that loading the copy runs nothing that the file brought.

PyTorch's loader unpickles some members, loads compiled libraries, evaluates the graph's sizes and guards as Python, and
writes the graph's names into Python source. Only what is known to be harmless is copied.
"""

import ast
import json
import re
import shutil
import zipfile
from collections.abc import Iterator
from typing import IO, Any

from npumake.errors import ConfigError, listing
from npumake.frontends.source.source import Source

_GRAPH, _EXAMPLES = "models/model.json", "data/sample_inputs/model.pt"
_PAYLOAD_LISTS = ("data/weights/model_weights_config.json", "data/constants/model_constants_config.json")
_RAW_TENSOR = re.compile(r"(weight|tensor)_\d+")
_COPIED = re.compile(
    rf"archive_format|archive_version|byteorder|\.data/\w+|data/(weights|constants)/{_RAW_TENSOR.pattern}"
)
_PLAIN_TEXT = re.compile(r"[\w.,+>/ -]*")
"""Without quotes, brackets or line breaks, text cannot call anything wherever it is pasted."""
_OPERATOR = re.compile(
    r"torch\.ops\.(?!aten\.(from_file|save)\.)(aten|prims|quantized_decomposed|torchvision)\.\w+\.[^\W_]\w*"
    r"|torch\.ops\.higher_order\.(cond|map_impl|scan|while_loop|wrap_with_autocast|wrap_with_set_grad_enabled)"
    r"|_operator\.(add|and_|eq|floordiv|ge|getitem|gt|le|lt|mod|mul|ne|neg|or_|pos|pow|sub|truediv)"
    r"|torch\._?sym_[a-z]+|math\.[a-z]+"
)
_CONTAINER = re.compile(r"cpu|cuda|mps|xpu|builtins\.\w+|collections\.(OrderedDict|namedtuple)|transformers\.[\w.]+")
"""The key "type" names devices, and the containers of arguments and results."""
_SYMPY_NAME = re.compile(r"[A-Z][A-Za-z]+|[a-z]{1,2}\d+|oo|int_oo|true|false|floor|ceiling")
_SYMPY_SYNTAX = (ast.Expression, ast.Call, ast.keyword, ast.Load, ast.BinOp, ast.UnaryOp, ast.operator, ast.unaryop)


def copy_plain_program(source: Source, copy: IO[bytes]) -> None:
    """Writes the graph and its raw tensors to `copy`. Refuses a file whose program needs more than those."""
    with zipfile.ZipFile(source.path) as archive, zipfile.ZipFile(copy, "w") as plain:
        members = {name.partition("/")[2]: name for name in archive.namelist()}
        if not members.keys() >= {_GRAPH, *_PAYLOAD_LISTS}:
            raise _untrusted(source, ["weights in a pickled or compiled form"])
        graph = json.loads(archive.read(members[_GRAPH]), object_hook=_without_notes)
        lists = {name: json.loads(archive.read(members[name])) for name in _PAYLOAD_LISTS}
        problems = [
            f'the pickled object "{name[:60]}"'
            for each in lists.values()
            for name, payload in each["config"].items()
            if payload["use_pickle"] or not _RAW_TENSOR.fullmatch(payload["path_name"])
        ]
        if problems := [*problems, *_code_in([graph, *lists.values()])]:
            raise _untrusted(source, problems)
        for name, document in {_GRAPH: graph, **lists}.items():
            plain.writestr(f"program/{name}", json.dumps(document))
        plain.writestr(f"program/{_EXAMPLES}", b"")  # They are a pickle, and the graph has their shapes.
        for name in filter(_COPIED.fullmatch, members):
            with archive.open(members[name]) as member, plain.open(f"program/{name}", "w", force_zip64=True) as out:
                shutil.copyfileobj(member, out)


def _without_notes(entries: dict[str, Any]) -> dict[str, Any]:
    """Empties the stack traces and the input guards, which the conversion does not need."""
    return entries | {key: type(entries[key])() for key in ("metadata", "guards_code") if key in entries}


def _code_in(value: Any, key: str = "") -> Iterator[str]:
    """Describes each text in a JSON document that PyTorch could run as code."""
    if isinstance(value, dict):
        yield from _code_in(list(value))
        for name, each in value.items():
            yield from _code_in(each, name)
    elif isinstance(value, list):
        for each in value:
            yield from _code_in(each, key)
    elif isinstance(value, str) and key in ("in_spec", "out_spec", "context") and value.startswith("["):
        yield from _code_in(json.loads(value))
    elif isinstance(value, str):
        allowed = {"target": _OPERATOR, "as_operator": _OPERATOR, "type": _CONTAINER}.get(key, _PLAIN_TEXT)
        if not (_is_arithmetic(value) if key == "expr_str" else allowed.fullmatch(value)):
            yield f"the {'operator' if allowed is _OPERATOR else 'text'} {value[:60]!r}"


def _is_arithmetic(size: str) -> bool:
    """Whether a symbolic size is only SymPy's constructors, applied to numbers and symbols."""

    def is_allowed(node: ast.AST) -> bool:
        if isinstance(node, ast.Name):
            return bool(_SYMPY_NAME.fullmatch(node.id))
        if isinstance(node, ast.Constant):  # SymPy evaluates a string, so it must be a symbol or a number.
            return bool(re.fullmatch(r"[a-z]{1,2}\d+|[\d.e+-]+|True|False", str(node.value)))
        return isinstance(node, _SYMPY_SYNTAX)

    try:
        return "\n" not in size and all(map(is_allowed, ast.walk(ast.parse(size, mode="eval"))))
    except SyntaxError:
        return False


def _untrusted(source: Source, problems: list[str]) -> ConfigError:
    return ConfigError(
        f"{source}: could run any code when it is loaded, since it holds {listing(dict.fromkeys(problems), most=4)}\n"
        "  if you trust it, set  model: {path: ..., trust_remote_code: true}  or  --model-option trust_remote_code=true"
    )
