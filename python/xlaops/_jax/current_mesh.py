"""The mesh of `jax.set_mesh`, which JAX lets nobody read or change while it traces."""

import re
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

import jax
import numpy as np
from jax.extend.core import Jaxpr
from jax.sharding import AbstractMesh, Mesh

from xlaops._jax import patching
from xlaops._jaxpr.walk import equations

_SetMesh: Any = patching.own(jax, "set_mesh")
_NO_MESH = Mesh(np.empty((), object), ())
_CLASH = re.compile(
    r"context mesh.* should match|change the size of the mesh|incompatible devices"
    r"|is not found in mesh",
    re.IGNORECASE,
)


def concrete() -> Mesh:
    """Returns the current mesh with its devices. It is empty if none is set."""
    try:
        mesh = jax.ShapeDtypeStruct((), bool, sharding=jax.P()).sharding.mesh
    except TypeError:
        return _NO_MESH
    return mesh if isinstance(mesh, Mesh) else _NO_MESH


def put(abstract: AbstractMesh, mesh: Mesh = _NO_MESH) -> None:
    """Sets the current mesh by leaving a `set_mesh`, which JAX allows even under a trace."""
    entered = object.__new__(_SetMesh)
    entered.prev_abstract_mesh, entered.prev_mesh = abstract, mesh
    entered.__exit__(None, None, None)


@contextmanager
def using(abstract: AbstractMesh, mesh: Mesh = _NO_MESH) -> Iterator[None]:
    """Sets the mesh for the block, and undoes any `jax.set_mesh` that is left open within it."""
    before = jax.sharding.get_abstract_mesh(), concrete()
    put(abstract, mesh)
    try:
        yield
    finally:
        put(*before)


def left() -> AbstractContextManager[None]:
    """Leaves the mesh, so that eager ops run on one CPU device. The chip and manual axes stay."""
    abstract = jax.sharding.get_abstract_mesh()
    return using(abstract if abstract.manual_axes else chip_alone())


def chip_alone() -> AbstractMesh:
    """Returns a mesh with no axes, from which Pallas still learns the current mesh's chip."""
    return AbstractMesh((), (), abstract_device=jax.sharding.get_abstract_mesh().abstract_device)


@contextmanager
def entered(mesh: Mesh) -> Iterator[None]:
    """Acts as both `jax.set_mesh` and the older `with mesh:`, since libraries look for either."""
    with using(mesh.abstract_mesh, mesh), ExitStack() as stack:
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            stack.enter_context(mesh)
        yield


def require_no_other(jaxpr: Jaxpr) -> None:
    """JAX 0.10 would silently take a collective's groups from the current mesh, and not its own."""
    if (current := concrete()).empty:
        return
    for equation in equations(jaxpr):
        own = equation.params["mesh"] if equation.primitive.name == "shard_map" else None
        if isinstance(own, AbstractMesh) and own.shape_tuple != current.shape_tuple:
            raise ValueError(f"the context mesh {current} should match the shard_map's {own}")


def is_in_the_way(error: Exception) -> bool:
    """Whether JAX refused a mesh because another is the current one."""
    return isinstance(error, ValueError) and bool(_CLASH.search(str(error)))


def is_missed(error: Exception) -> bool:
    """Whether JAX asked for a current mesh."""
    return "set_mesh" in str(error)
