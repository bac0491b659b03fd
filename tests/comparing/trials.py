"""One trial of `compare` on a random program, as it is and with one line made wrong."""

import re
from typing import NamedTuple
from unittest import mock

import jax
import jax.numpy as jnp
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
    #: Whether the finding's own line is the changed one. None if there is no finding.
    is_line_right: bool | None
    features: frozenset[str]
    #: The program and the findings, for a reader.
    text: str


def compiling_quickly():
    """Compiling is most of what a small program costs. Unoptimised, it takes far less."""
    own = compiler.get_compile_options

    def options(*args, env_options_overrides=None, **kwargs):
        overrides = {**_QUICK, **(env_options_overrides or {})}
        return own(*args, env_options_overrides=overrides, **kwargs)

    return mock.patch.object(compiler, "get_compile_options", options)


def _drawn(types):
    random = np.random.default_rng(0)
    for k, each in enumerate(types):
        if each.dtype == bool:
            yield random.random(each.shape) < 0.6
        elif each.dtype == np.int32:
            # These serve as lengths and as labels.
            numbers = random.integers(random_programs.SIZE, size=each.shape)
            yield np.where(random.random(each.shape) < 0.7, numbers, random_programs.PADDING)
        else:
            yield random.standard_normal(each.shape) / (4 if k else 1)


def agrees_plainly(program):
    """Whether every device's results are those of one device, by JAX and NumPy alone."""
    runs = []
    for shape in tuple(program.mesh.values()), (1,) * len(program.mesh):
        devices = np.reshape(jax.devices()[: np.prod(shape)], shape)
        mesh = jax.sharding.Mesh(devices, tuple(program.mesh))
        with jax.enable_x64(True):
            fn, types = program.build(mesh, kernel=lambda _: jnp.tanh)
            runs.append(jax.tree.leaves(jax.jit(fn)(*_drawn(types))))
    return all(
        np.allclose(shard.data, np.asarray(wanted)[shard.index], rtol=1e-12, atol=1e-12)
        for got, wanted in zip(*runs, strict=True)
        for shard in got.addressable_shards
    )


def _is_line_right(finding, original, program, line):
    """A deleted collective has no line, so the lines that make and first use its operand count."""
    right = [line]
    if name := program.lines[line - 1][1] == "pass" and original.lines[line - 1][1].name:
        later = enumerate(program.lines[line:], line + 1)
        right = [
            line - 1,
            next(k for k, (_, text) in later if re.search(rf"\b{name}\b", str(text))),
        ]
    return finding.source in {f"{program.file}:{number}" for number in right}


def trial(seed):
    right = random_programs.program(seed)
    change, line, wrong = right.made_wrong(seed)
    if findings := xlaops.compare(right.build, right.mesh, seed=seed):
        verdict = "false alarm" if findings[0].severity == "error" else "warned"
        return Outcome(
            change, verdict, None, right.features, f"{right.mesh}\n{right}\n{findings!r}"
        )
    findings = xlaops.compare(wrong.build, wrong.mesh, seed=seed)
    errors = [finding for finding in findings if finding.severity == "error"]
    is_line_right = _is_line_right(errors[0], right, wrong, line) if errors else None
    if not errors:
        verdict = "harmless" if agrees_plainly(wrong) else "false pass"
    elif not is_line_right and agrees_plainly(wrong):
        verdict = "false alarm"
    else:
        verdict = "found" if len(errors) == 1 else "found twice"
    text = f"{wrong.mesh}, line {line} {change}\n{wrong}\n{findings!r}"
    return Outcome(change, verdict, is_line_right, right.features, text)
