"""Checks a document against a JSON Schema, and words each failure for the person who wrote it."""

import json
import math
from collections.abc import Iterator, Mapping
from functools import cache, reduce
from operator import getitem
from typing import Any

from jsonschema import Draft202012Validator, ValidationError, validators
from jsonschema.protocols import Validator
from referencing import Registry
from referencing.jsonschema import DRAFT202012

from npumake.config.document import Document, KeyPath
from npumake.config.resources import SCHEMAS
from npumake.errors import ConfigError, suggestion

_TYPES = {
    "object": "a mapping of keys to values",
    "array": "a list, as in [a, b]",
    "string": "text",
    "integer": "a whole number",
    "number": "a number",
    "boolean": "true or false",
    "null": "nothing",
}
_BOUNDS = {
    "minimum": "must be at least {}",
    "maximum": "must be at most {}",
    "exclusiveMinimum": "must be over {}",
    "multipleOf": "must be a multiple of {}",
    "minItems": "must have at least {} item(s)",
    "maxItems": "must have at most {} item(s)",
    "minProperties": "must have at least {} key(s)",
    "minLength": "must not be empty",
    "uniqueItems": "must not repeat an item",
}


def validate(document: Document, schema: str) -> None:
    """Check a document against a schema, and raise one error that lists every problem."""
    if problems := _problems(document, (), _validator(schema)):
        raise ConfigError("\n".join(problems))


def problems_in(document: Document, at: KeyPath, schema: Mapping[str, Any]) -> list[str]:
    """List the problems in one part of a document, under an inline schema that may refer to the schema files."""
    return _problems(document, at, _validator("compile").evolve(schema=schema))


def _problems(document: Document, at: KeyPath, validator: Validator) -> list[str]:
    errors = validator.iter_errors(reduce(getitem, at, document.data))
    found = {((*at, *path), what, remedy): None for error in errors for path, what, remedy in _word(error)}
    return [document.problem(*each) for each in sorted(found, key=lambda each: document.location(*each[0]).line)]


@cache
def _validator(name: str) -> Validator:
    schemas = {path.name: json.loads(path.read_bytes()) for path in SCHEMAS.glob("*.json")}
    for schema in schemas.values():
        schema.pop("$schema", None)  # A reference to a file that has it would bring back the library's own types.
    registry: Registry[Any] = Registry().with_resources(
        (file, DRAFT202012.create_resource(schema)) for file, schema in schemas.items()
    )
    # YAML has NaN and infinity, which JSON lacks, and 8.0 must not pass for a count.
    types = Draft202012Validator.TYPE_CHECKER.redefine_many(
        {
            "integer": lambda _, value: type(value) is int,
            "number": lambda _, value: type(value) is int or (type(value) is float and math.isfinite(value)),
        }
    )
    strict = validators.extend(Draft202012Validator, type_checker=types)  # type: ignore[no-untyped-call]
    validator: Validator = strict(schemas[f"{name}.schema.json"], registry=registry)
    return validator


_COMPILE_KEYS = ("body", "cpu_offload", "llm", "preprocessing", "quantization", "sample_layout", "scheme")


def _word(error: ValidationError) -> Iterator[tuple[KeyPath, str, str]]:
    path: KeyPath = tuple(error.absolute_path)
    schema: Any = error.schema
    expected: Any = error.validator_value
    instance: Any = error.instance
    shown = "nothing" if instance is None else json.dumps(instance, default=str, ensure_ascii=False)[:80]
    about = schema.get("description", "")
    match error.validator:
        case "additionalProperties":
            for key in instance:
                if key not in schema["properties"]:
                    misplaced = "compile" in schema["properties"] and key in _COMPILE_KEYS
                    remedy = "it belongs under  compile:" if misplaced else suggestion(key, schema["properties"])
                    yield (*path, key), "unknown key", remedy
        case "required":
            for key in expected:
                if key not in instance:
                    meaning = schema.get("properties", {}).get(key, {}).get("description", "")
                    yield path, f'the key "{key}" is missing', f"add it. {meaning}".rstrip(". ")
        case "enum":
            yield path, f"{shown} is not allowed", suggestion(str(instance), map(str, expected))
        case "type":
            kinds = [expected] if isinstance(expected, str) else expected
            yield path, f"found {shown}", f"write {' or '.join(_TYPES[kind] for kind in kinds)}{_hint(instance, kinds)}"
        case bound if bound in _BOUNDS:
            yield path, f"{shown} {_BOUNDS[str(bound)].format(expected)}", about or "change the value"
        case _:
            yield path, f"{shown} is not allowed", about or error.message


def _hint(instance: object, kinds: list[str]) -> str:
    """Explain why a value that looks right to its writer was refused."""
    if isinstance(instance, str) and {"integer", "number", "boolean"} & {*kinds}:
        return ", with no quotes, commas or unit"
    if isinstance(instance, float) and "integer" in kinds:
        return ", with no point or exponent"
    return ", in quotes" if isinstance(instance, int | float) and "string" in kinds else ""
