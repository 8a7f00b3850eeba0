"""Installs the hooks in each Python that a watched step starts. This folder is first on that step's PYTHONPATH."""

import os
import sys
from importlib import import_module
from importlib.util import module_from_spec, spec_from_file_location

_folder = os.path.dirname(os.path.abspath(__file__))
sys.path[:] = [each for each in sys.path if each != _folder]

_spec = spec_from_file_location("npumake_python_hooks", os.path.join(os.path.dirname(_folder), "python_hooks.py"))
assert _spec and _spec.loader
_hooks = module_from_spec(_spec)
_spec.loader.exec_module(_hooks)

# The environment's own sitecustomize, which this one hides, still has to run.
_this = sys.modules.pop(__name__)
try:
    import_module(__name__)
except ModuleNotFoundError:
    sys.modules[__name__] = _this

if os.path.exists(_log := os.environ.get(_hooks.LOG_VARIABLE, "")):
    _hooks.Hooks(_log, None).install()
