"""A Pallas kernel's blocks and scratch need more VMEM than it is allowed, so it will not compile.

The figure is a floor: each block with its second buffer, and the scratch, but no intermediate
values. The limit is the kernel's own `vmem_limit_bytes`, or else `--xla_tpu_scoped_vmem_limit_kib`
in `LIBTPU_INIT_ARGS`, or else the compiler's default. It is only a warning where that flag could
still make room, since the pod may be launched with it. Use smaller blocks, or raise the limit.
"""

import os
import re
from collections.abc import Iterator

from xlaops._diagnostics import units
from xlaops._diagnostics.findings import Finding, Severity, one_for_each_line
from xlaops._inspect.report.report import Kernel
from xlaops._inspect.rules._evidence import Evidence

RULE = "kernel_exceeds_vmem"

FLAG = "--xla_tpu_scoped_vmem_limit_kib"
#: The limits that the compiler's refusals state when the flag is not given.
DEFAULT_MIB = {"v4": 16, "v5e": 16, "v5p": 16, "v6e": 32, "tpu7x": 32}


def find(evidence: Evidence) -> list[Finding]:
    given = re.findall(rf"{FLAG}=(\d+)", os.environ.get("LIBTPU_INIT_ARGS", ""))
    allowed = (
        int(given[-1]) << 10 if given else DEFAULT_MIB[evidence.timing.topology.chip.name] << 20
    )
    kernels = sorted(evidence.report.kernels, key=lambda kernel: -kernel.vmem_bytes)
    return one_for_each_line(found for kernel in kernels for found in _check(kernel, allowed))


def _check(kernel: Kernel, allowed: int) -> Iterator[Finding]:
    limit = min(kernel.vmem_limit or allowed, kernel.vmem_capacity)
    if kernel.vmem_bytes <= limit:
        return
    problem = (
        f"the blocks and scratch of the kernel {kernel.name} take at least "
        f"{units.size(kernel.vmem_bytes)} of VMEM, and its limit is {units.size(limit)}"
    )
    fix = f"make its blocks smaller, to free at least {units.size(kernel.vmem_bytes - limit)}"
    severity: Severity = "error"
    if kernel.vmem_bytes <= kernel.vmem_capacity:
        means = "its vmem_limit_bytes"
        if not kernel.vmem_limit:
            severity, means = "warning", f"{means} or {FLAG} in LIBTPU_INIT_ARGS"
        fix += f", or raise {means}: a core has {units.size(kernel.vmem_capacity)}"
    yield Finding(RULE, severity, problem, kernel.source, fix)
