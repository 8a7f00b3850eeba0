"""A model's chat template, rendered as Transformers does."""

import json
import re
from datetime import datetime
from typing import Any, NoReturn

from npumake.errors import ConfigError, NpumakeError
from npumake.graph.language import Text

_TRAINING_MARK = re.compile(r"(\{%-?\s*(?:end)?)generation\b")
"""A tag of Transformers' own, around the assistant's words. It renders as Jinja's plain `with` does."""


def chat_prompt(text: Text, message: str) -> str:
    """Render a user's message in the chat template. That comes with the package, so it runs in Jinja's sandbox."""
    try:
        from jinja2 import TemplateError
        from jinja2.sandbox import ImmutableSandboxedEnvironment
    except ImportError as error:
        raise ConfigError("a chat template needs Jinja\n  install it:  pip install 'npumake[text]'") from error

    def refuse(why: str) -> NoReturn:
        raise TemplateError(why)

    if text.chat_template is None:
        raise ConfigError("the model has no chat template\n  leave out --chat")
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.filters["tojson"] = _to_json
    known = {"raise_exception": refuse, "strftime_now": datetime.now().strftime, **text.special_tokens}
    try:
        template = environment.from_string(_TRAINING_MARK.sub(r"\1with", text.chat_template), known)
        messages = [{"role": "user", "content": message}]
        return template.render(messages=messages, add_generation_prompt=True, tools=None, documents=None)
    except (TemplateError, ArithmeticError, LookupError, TypeError, ValueError) as error:
        raise NpumakeError(
            f"the model's chat template fails: {error}\n  write the prompt out, without --chat"
        ) from error


def _to_json(value: Any, *by_place: Any, **by_name: Any) -> str:
    """Transformers' filter. Jinja's own sorts keys, and escapes HTML and all that is not ASCII."""
    options = dict(zip(("ensure_ascii", "indent", "separators", "sort_keys"), by_place, strict=False))
    return json.dumps(value, **{"ensure_ascii": False, **options, **by_name})
