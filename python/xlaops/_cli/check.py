"""`xlaops check`."""

import dataclasses
import inspect
import math
import re
import sys
import traceback
from argparse import Namespace
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout, suppress
from typing import Any

import xlaops
from xlaops._cli import syntax
from xlaops._cli.output import print_json, refused
from xlaops._native import MAX_REPLICAS

#: Each CPU device has threads of its own, so a larger mesh is abstract.
MAX_CPU_DEVICES = 256


def run(options: Namespace) -> int:
    sizes = _sizes(options.mesh)
    try:
        # What the user's code prints must not end up inside the report.
        with redirect_stdout(sys.stderr):
            _ask_for_devices(math.prod(sizes.values()))
            build = syntax.function(options.function)
            fn, args = _built(options.function, build, _mesh(sizes))
            findings = xlaops.check(fn, *args)
    except syntax.UsageError:
        raise
    except xlaops.InvalidArgumentError as error:
        return refused(error, options.json)
    except Exception as error:
        traceback.print_exc()
        return refused(
            RuntimeError(f"{options.function} could not be traced: {error}"), options.json
        )
    errors = sum(finding.severity == "error" for finding in findings)
    if options.json:
        print_json({"findings": list(map(dataclasses.asdict, findings))})
    else:
        summary = f"{_counted(errors, 'error')}, {_counted(len(findings) - errors, 'warning')}"
        print(*findings, summary if findings else "no findings", sep="\n")
    return int(errors > 0)


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def _sizes(text: str) -> dict[str, int]:
    sizes: dict[str, int] = {}
    for word in text.split(","):
        if not (parts := re.fullmatch(r"\s*([\w-]{1,100})\s*=\s*([1-9][0-9]{0,8})\s*", word)):
            raise syntax.UsageError(
                f"cannot read {word[:60]!r} as an axis and its size, as in tp=4"
            )
        if parts[1] in sizes:
            raise syntax.UsageError(f"the axis {parts[1]} is given twice")
        sizes[parts[1]] = int(parts[2])
        if math.prod(sizes.values()) > MAX_REPLICAS or len(sizes) > 32:
            raise syntax.UsageError(f"a mesh may have at most 32 axes and {MAX_REPLICAS} devices")
    return sizes


def _ask_for_devices(count: int) -> None:
    """Before the user's file can start JAX. No accelerator is needed, so none is taken."""
    import jax

    with suppress(RuntimeError):
        if count <= MAX_CPU_DEVICES:
            jax.config.update("jax_num_cpu_devices", count)
        jax.config.update("jax_platforms", "cpu")


def _mesh(sizes: dict[str, int]) -> Any:
    import jax
    import numpy as np

    shape, names = tuple(sizes.values()), tuple(sizes)
    types = (jax.sharding.AxisType.Auto,) * len(names)
    if len(devices := jax.devices("cpu")[: math.prod(shape)]) < math.prod(shape):
        return jax.sharding.AbstractMesh(shape, names, types)
    return jax.sharding.Mesh(np.array(devices).reshape(shape), names, types)


def _built(name: str, build: Callable[..., Any], mesh: Any) -> tuple[Any, Sequence[Any]]:
    advice = f"{name} must take the mesh and return (fn, args)"
    try:
        inspect.signature(build).bind(mesh)
    except TypeError as error:
        raise syntax.UsageError(f"{advice}: {error}") from None
    match built := build(mesh):
        case (fn, tuple() | list() as args) if callable(fn):
            return fn, args
    raise syntax.UsageError(f"{advice}, with args a tuple; got {repr(built)[:100]}")
