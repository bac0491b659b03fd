"""Starts xlaops inside each Python process of a launch command, before any of its own code.

Python imports a module of this name as it starts, and `launching` puts this folder on the path.
"""

import importlib.machinery
import importlib.util
import os
import sys

sys.path[:] = [entry for entry in sys.path if entry != os.path.dirname(__file__)]
# This file hides the one that the environment may have of its own.
if spec := importlib.machinery.PathFinder.find_spec("sitecustomize"):
    assert spec.loader
    spec.loader.exec_module(importlib.util.module_from_spec(spec))
# A launcher may also run tools that have a Python of their own.
if "XLAOPS_SCRIPT_FOLDER" in os.environ and importlib.util.find_spec("xlaops"):
    importlib.import_module("xlaops._program.scripts.child").start()
