"""One trial of `compare` on a random program, as it is and with one collective spoiled."""

import re
from typing import NamedTuple
from unittest import mock

import jax
import numpy as np
from jax._src import compiler
from packaging.version import Version

import xlaops
from comparing import random_programs

_QUICK = {
    "xla_backend_optimization_level": 0,
    "xla_llvm_disable_expensive_passes": True,
    "xla_cpu_parallel_codegen_split_count": 1,
}
if Version(jax.__version__) < Version("0.11"):
    _QUICK["xla_cpu_use_fusion_emitters"] = False


class Outcome(NamedTuple):
    change: str
    #: "found", "harmless", or what went wrong.
    verdict: str
    #: "first" if the finding's own line is the changed one, else "named", "near" or "far".
    place: str | None
    #: The program and the findings, for a reader.
    text: str


def compiling_quickly():
    """Compiling is most of what a small program costs. Unoptimised, it takes far less."""
    own = compiler.get_compile_options

    def options(*args, env_options_overrides=None, **kwargs):
        overrides = {**_QUICK, **(env_options_overrides or {})}
        return own(*args, env_options_overrides=overrides, **kwargs)

    return mock.patch.object(compiler, "get_compile_options", options)


def agrees_plainly(program):
    """Whether every device's results are those of one device, by JAX and NumPy alone."""
    runs = []
    for shape in tuple(program.mesh.values()), (1,) * len(program.mesh):
        devices = np.reshape(jax.devices()[: np.prod(shape)], shape)
        fn, types = program.build(jax.sharding.Mesh(devices, tuple(program.mesh)))
        draw = np.random.default_rng(0).standard_normal
        args = [draw(each.shape, "float32") / (4 if k else 1) for k, each in enumerate(types)]
        runs.append(jax.tree.leaves(jax.jit(fn)(*args)))
    return all(
        np.allclose(shard.data, np.asarray(wanted)[shard.index], rtol=1e-3, atol=1e-3)
        for got, wanted in zip(*runs, strict=True)
        for shard in got.addressable_shards
    )


def _place(finding, program, line):
    # A collective that was deleted has no line of its own. It belongs between its neighbours.
    right = {line - 1, line + 1} if program.lines[line - 1][1] == "pass" else {line}
    named = [int(n) for n in re.findall(rf"{program.file}:(\d+)", str(finding))]
    if finding.source in {f"{program.file}:{n}" for n in right}:
        return "first"
    if right & set(named):
        return "named"
    return "near" if any(abs(n - line) <= 3 for n in named) else "far"


def trial(seed):
    right = random_programs.program(seed)
    change, line, wrong = right.spoiled(seed)
    if findings := xlaops.compare(right.build, right.mesh, seed=seed):
        return Outcome(change, "false alarm", None, f"{right.mesh}\n{right}\n{findings!r}")
    findings = xlaops.compare(wrong.build, wrong.mesh, seed=seed)
    text = f"{wrong.mesh}, line {line} {change}\n{wrong}\n{findings!r}"
    if not findings:
        return Outcome(change, "harmless" if agrees_plainly(wrong) else "missed", None, text)
    if [each.severity for each in findings].count("error") != 1:
        return Outcome(change, "not one error", None, text)
    return Outcome(change, "found", _place(findings[0], wrong, line), text)
