"""The program has arrays of a type that a TPU has no hardware for.

XLA emulates `float64`, `int64` and `uint64` with pairs of 32-bit numbers, which is far slower than
the estimate, and refuses some ops on `float64`. It refuses `complex128`, which an FFT of `float64`
also makes. These types come from `jax_enable_x64`, often by way of a NumPy array.
"""

from collections.abc import Iterator

from xlaops._diagnostics.findings import Finding
from xlaops._inspect.rules._evidence import Evidence

RULE = "missing_dtype"
_EMULATED = "XLA emulates it, which the estimate of time leaves out"
#: By XLA's name: JAX's name, what becomes of it, and the type to use in its place.
_LACKING = {
    "c128": ("complex128", "its compiler refuses ops on it", "complex64"),
    "f64": ("float64", f"{_EMULATED}, and refuses some ops on it", "float32"),
    "s64": ("int64", _EMULATED, "int32"),
    "u64": ("uint64", _EMULATED, "uint32"),
}


def find(evidence: Evidence) -> Iterator[Finding]:
    for gap in evidence.summary.gaps:
        if gap.kind == "dtype":
            name, consequence, instead = _LACKING[gap.name]
            source = evidence.lines.source(gap.place[0]) or evidence.definition
            fix = f"use {instead}, or turn jax_enable_x64 off"
            yield Finding(RULE, "warning", f"a TPU has no {name}: {consequence}", source, fix)
