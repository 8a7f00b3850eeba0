"""Imports modules and loads plugins, as a build step would:  python -m npumake.doctor.probe NAME...

It prints a line of JSON after each: null, or the error. After a crash, the first name without a line is the culprit.
"""

import json
import os
import sys
from importlib import import_module

MARK = "npumake probe: "
PLUGIN = "plugin:"


def main(names: list[str]) -> None:
    with os.fdopen(os.dup(1), "w") as answers:
        os.dup2(2, 1)  # Libraries print as they load.
        for name in names:
            answers.write(f"\n{MARK}{json.dumps(_error(name))}\n")
            answers.flush()
    os._exit(0)  # Frameworks take seconds to shut down.


def _error(name: str) -> str | None:
    try:
        if name.startswith(PLUGIN):
            _load_plugin(name.removeprefix(PLUGIN))
        else:
            import_module(name)
    except BaseException as error:  # Some libraries call sys.exit.
        while error.__cause__:
            error = error.__cause__
        return f"{type(error).__name__}: {' '.join(str(error).split()):.240}"
    return None


def _load_plugin(number: str) -> None:
    from npumake.plugins.loading import load_installed
    from npumake.plugins.sources import installed

    if library := load_installed(installed()[int(number)]).library:
        import onnxruntime

        onnxruntime.SessionOptions().register_custom_ops_library(str(library))


if __name__ == "__main__":
    main(sys.argv[1:])
