"""The program needs more memory than a chip has, and this line makes the most of it.

The fix is the first of these that applies to what the line makes:

- donate the argument of which it is the new version;
- shard it, if several devices hold the same copy;
- recompute it with `jax.checkpoint`, if many layers keep it for the backward pass;
- reduce it in the carry, if a loop stacks it;
- else compute it in chunks with `lax.map`, so that one chunk is alive at a time.

Where the arguments take more than any line and half of the chip, the finding is about them. So
it is about the arrays that a script keeps beside its step, if the step alone would fit. Where
the estimate is too near the limit to tell, an array that takes half of the chip gets a warning.
"""

from collections.abc import Iterator

from xlaops._diagnostics import source_text, units
from xlaops._diagnostics.findings import Finding
from xlaops._diagnostics.locations import Location
from xlaops._inspect.estimate import memory
from xlaops._inspect.report.report import Report
from xlaops._inspect.rules import _peak
from xlaops._inspect.rules._evidence import Evidence, along, some
from xlaops._inspect.rules._peak import Held

RULE = "does_not_fit"

#: An array that is alive so many times over is taken to be kept by each layer.
MIN_LAYERS = 4


def find(evidence: Evidence) -> Iterator[Finding]:
    needed = evidence.report.memory
    if needed.total <= evidence.limit:
        return
    lines, is_certain = _peak.by_line(evidence), evidence.report.fits is False
    # Near the limit, the verdict says enough, unless there is one array to blame.
    if not is_certain and not (lines and 2 * lines[0].largest.bytes >= evidence.limit):
        return
    need = (
        f"this call needs an estimated {units.size(needed.total)} on each device, "
        f"{units.size(needed.total - evidence.limit)} more than it has"
    )
    if is_certain and (not lines or needed.arguments > max(lines[0].bytes, evidence.limit / 2)):
        yield _of_arguments(evidence, need)
        return
    held, *others = lines
    problem = f"{need}. At the peak this line holds {units.size(held.bytes)}: {held.described}"
    if held.bytes < needed.total - evidence.limit and others:
        sizes = (f"{units.size(o.bytes)} at {source_text.label(o.source)}" for o in others[:2])
        problem += f". Next come {' and '.join(sizes)}"
    yield Finding(
        RULE, "error" if is_certain else "warning", problem, held.source, _fix(evidence, held)
    )


def of_kept_arrays(report: Report) -> Iterator[Finding]:
    """Takes a report once the arrays beside its step are in it."""
    needed, findings = report.memory, (*report.findings, *report.accepted)
    kept = [buffer.source for buffer in report.buffers if buffer.kind == "kept"]
    if kept and memory.fits(needed) is False and all(found.rule != RULE for found in findings):
        problem = (
            f"the step needs an estimated {units.size(needed.total - needed.kept)} of each "
            f"device's {units.size(needed.limit or 0)}, and its caller keeps "
            f"{units.size(needed.kept)} alive beside it: "
            f"{some(list(dict.fromkeys(map(source_text.label, kept))))}"
        )
        fix = (
            "delete these arrays before the step, shard them, or move them to the host, to free "
            f"up to {units.size(needed.kept)}"
        )
        lines = [*kept, report.step.source if report.step else None]
        source = next((line for line in lines if isinstance(line, Location)), None)
        yield Finding(RULE, "error", problem, source, fix)


def _fix(evidence: Evidence, held: Held) -> str:
    size, largest = units.size(held.bytes), held.largest
    if held.replaces:
        return f"donate {some(held.replaces)} with jax.jit(..., donate_argnums=...), to free {size}"
    if largest.gathered_layers:
        return (
            "gather one layer's weights at a time, inside the layer and under jax.checkpoint, or "
            f"keep them sharded and shard the product too, to free up to {size}"
        )
    if 2 * held.spare_bytes >= held.bytes:
        return _peak.how_to_shard(evidence, held)
    if held.is_result:
        return "return it in chunks over several calls, or shard it over more devices"
    layers = sum(array.steps for array in held.arrays if array.shape == largest.shape)
    phases = {slot.step.place[1] for slot in evidence.slots}
    if layers >= MIN_LAYERS and "backward" in phases:
        if largest.place[1] == "backward":
            return "shard these gradients over more devices, or keep them in a narrower type"
        if "recomputed" in phases:
            return (
                f"it is saved {layers} times for the backward pass: recompute or offload it with "
                "the policy of jax.checkpoint, or split the batch into microbatches, to free up "
                f"to {size}"
            )
        return (
            f"it is saved {layers} times for the backward pass: wrap the layer in jax.checkpoint "
            f"to recompute it, which frees up to {units.size(held.bytes - held.bytes // layers)}"
        )
    if largest.steps >= MIN_LAYERS:
        return (
            f"a loop stacks it over {largest.steps} steps: reduce it in the loop's carry, or keep "
            f"only some of the steps, to free up to {size}"
        )
    return (
        "compute it in chunks, with lax.map or lax.scan over a function under jax.checkpoint. "
        f"With 8 chunks that frees {units.size(held.bytes - held.bytes // 8)}"
    )


def _of_arguments(evidence: Evidence, need: str) -> Finding:
    ranked = sorted(enumerate(evidence.summary.arguments), key=lambda pair: -pair[1].bytes)
    names = some([memory.name_of(k, argument) for k, argument in ranked if argument.bytes])
    size, largest = evidence.report.memory.arguments, ranked[0][1]
    problem = f"{need}. Its arguments take {units.size(size)}: {names}"
    replicas = [(a.bytes, evidence.replicas(a.replicas)) for _, a in ranked]
    spare = [(held - held // count, axes) for held, (count, axes) in replicas]
    if evidence.is_much_memory(freed := sum(amount for amount, _ in spare)):
        fix = f"shard them along {along(max(spare)[1])}, to free {units.size(freed)}"
    else:
        fix = (
            "shard them over more devices, keep them in a narrower type, or keep some on the host "
            "with memory_kind='pinned_host'"
        )
    return Finding(RULE, "error", problem, evidence.line_of(largest), fix)
