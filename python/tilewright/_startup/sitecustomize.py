"""`tilewright run` puts this folder on PYTHONPATH, so that every Python process under it starts redirected."""

import os
import sys
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec

sys.path[:] = [folder for folder in sys.path if folder != os.path.dirname(__file__)]

# A script may start the Python of some other environment.
if find_spec("tilewright"):
    from tilewright.redirect import start_process

    start_process()

# The environment's own sitecustomize, which this one hides.
if (_spec := PathFinder.find_spec("sitecustomize")) and _spec.loader:
    _spec.loader.exec_module(module_from_spec(_spec))
