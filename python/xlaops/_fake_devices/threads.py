"""Hands the fake devices on to the threads that a program starts, such as its data loaders.

JAX's current trace and mesh belong to one thread, and so do our patches.
"""

import functools
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax

from xlaops._fake_devices import eager, watching
from xlaops._jax import current_mesh, patching
from xlaops._jax.patching import Function


def start(own: Function, thread: threading.Thread) -> None:
    # A pool outlives the call that first used it, so its tasks are wrapped and not its workers.
    target = getattr(thread, "_target", None)
    if getattr(target, "__module__", None) != ThreadPoolExecutor.__module__:
        thread.run = _with_this_context(thread.run)  # type: ignore[method-assign]
    own(thread)


def submit(
    own: Function, pool: ThreadPoolExecutor, task: Function, /, *args: Any, **kw: Any
) -> Any:
    return own(pool, _with_this_context(functools.partial(task, *args, **kw)))


def _with_this_context(task: Function) -> Function:
    patches = patching.carried()
    meshes = current_mesh.using(current_mesh.chip_alone())
    # A `build` has its mesh from us, in its threads too. Inside a `jit`, the mesh is that trace's.
    if eager.is_outermost() and not watching.current().is_script:
        meshes = current_mesh.using(jax.sharding.get_abstract_mesh(), current_mesh.concrete())

    def run() -> Any:
        with patches, meshes, eager.tracing():
            return task()

    return run
