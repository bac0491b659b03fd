"""On the real slice, `jax.make_mesh` would raise an error for a mesh of these sizes.

It wants each axis to be the product of some whole sides of the slice. To make another mesh, call
`mesh_utils.create_device_mesh(sizes, allow_split_physical_axes=True)`, which gives the layout that
the estimates are for. A program that makes its own mesh never gets this warning.
"""

from collections.abc import Iterator

from xlaops._diagnostics import units
from xlaops._diagnostics.findings import Finding
from xlaops._inspect.rules._evidence import Evidence
from xlaops._program import meshes

RULE = "mesh_refused"


def find(evidence: Evidence) -> Iterator[Finding]:
    program = evidence.program
    if not (obstacle := meshes.OBSTACLES.get(program.mesh)):
        return
    problem = f"jax.make_mesh refuses {units.mesh(program.mesh.shape)} on {program.topology}"
    if obstacle == "splits a side":
        problem += ", since an axis would take part of a side"
        fix = "make it with mesh_utils.create_device_mesh(..., allow_split_physical_axes=True)"
    else:
        problem += (
            ", and JAX finds no layout with allow_split_physical_axes=True either, so the "
            "estimates are for the devices in the order of their ids"
        )
        fix = "give each axis whole sides of the slice, or reshape jax.devices() yourself"
    yield Finding(RULE, "warning", problem, evidence.definition, fix)
