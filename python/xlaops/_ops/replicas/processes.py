"""Replicas that span the processes of `jax.distributed`."""

import hashlib
import itertools
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import jax
import numpy as np
from jax.experimental.multihost_utils import process_allgather
from jax.extend.core import Jaxpr
from jax.sharding import NamedSharding

from xlaops._jaxpr import walk
from xlaops._native import refusal
from xlaops._ops.arguments.tensors import is_traced

OP = "replicate"
#: How much of its program each process shows to the others once they are known to differ.
SHOWN_BYTES = 1 << 16


def devices_for(count: int) -> list[Any]:
    """As many from each process as can be, since every one of them must take part."""
    if not jax.process_count() <= count <= jax.device_count():
        message = (
            f"num_replicas must be from {jax.process_count()}, one for each process, to "
            f"{jax.device_count()}, one for each device, got {count}"
        )
        raise refusal(OP, "replicas_fit_devices", message)
    by_process = (jax.local_devices(process) for process in range(jax.process_count()))
    in_turn = itertools.chain.from_iterable(itertools.zip_longest(*by_process))
    chosen = set(itertools.islice(filter(None, in_turn), count))
    return [device for device in jax.devices() if device in chosen]


def struct(array: Any) -> jax.ShapeDtypeStruct:
    aval = jax.typeof(array)
    return jax.ShapeDtypeStruct(aval.shape, aval.dtype, weak_type=aval.weak_type)


def placed(array: Any, sharding: NamedSharding) -> Any:
    """Each process gives the rows of its own replicas, and the other rows are not read."""
    if is_traced(array) or isinstance(array, float | complex):
        return array
    if isinstance(array, jax.Array) and not array.is_fully_addressable:
        return jax.device_put(array, sharding)
    local = np.asarray(array)
    return jax.make_array_from_callback(local.shape, sharding, local.__getitem__)


@contextmanager
def agreement() -> Iterator[Callable[[Any], None]]:
    """Raises on every process unless all get through the block with the same collectives.

    XLA checks none of this: it gives garbage or aborts. The block passes its jaxpr to the function
    that this yields.
    """
    lines: list[str] = []
    try:
        yield lambda jaxpr: lines.extend(_collectives(jaxpr.jaxpr))
    except Exception as error:
        _compare([f"an error ({type(error).__name__}: {' '.join(str(error).split())})"])
        raise
    if difference := _compare(lines):
        raise refusal(OP, "processes_agree", f"the processes disagree: {difference}")


def _collectives(jaxpr: Jaxpr) -> Iterator[str]:
    """Describes each collective in order. One in a function that is called twice comes twice."""
    for equation in jaxpr.eqns:
        name, parameters = equation.primitive.name, equation.params
        inner = [line for body in walk.bodies(equation) for line in _collectives(body)]
        if name == "shard_map":
            yield f"{parameters['mesh'].size} replicas"
        elif inner and "length" in parameters:
            yield f"a loop of {parameters['length']} steps"
        elif equation.invars and (
            "axis_name" in parameters or (equation.effects and "axes" in parameters)
        ):
            types = ", ".join(variable.aval.str_short() for variable in equation.invars)
            settings = " ".join(f"{key}={value}" for key, value in parameters.items() if value)
            yield f"{name}({types}) {settings}"
        yield from inner


def _from_everyone(data: bytes, size: int) -> list[bytes]:
    padded = np.frombuffer(data[:size].ljust(size, b"\0"), np.uint8)
    try:
        # This must run now, even under the caller's jit or grad, and those belong to a thread.
        with ThreadPoolExecutor(1) as pool:
            return [row.tobytes() for row in pool.submit(process_allgather, padded).result()]
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        raise ConnectionError(f"{OP}: another process did not answer: {error}") from error


def _compare(lines: list[str]) -> str | None:
    """The first difference between the processes' lines."""
    text = "\n".join(lines).encode(errors="replace")
    digest = hashlib.sha256(text).digest()
    if len(set(_from_everyone(digest, len(digest)))) == 1:
        return None
    texts = _from_everyone(text, SHOWN_BYTES)
    programs = [text.rstrip(b"\0").decode(errors="replace").split("\n") for text in texts]
    for step in itertools.zip_longest(*programs, fillvalue="no further collective"):
        for process, line in enumerate(step):
            if line != step[0]:
                return f"process 0 has {step[0][:400]}, but process {process} has {line[:400]}"
    return "their collectives differ"
