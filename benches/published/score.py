"""Scores the estimates of `inspect` on published TPU runs, and plots them: `make score`."""

import argparse
import itertools
import math
import os
import pickle
import statistics
import subprocess
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path

from xlaops._inspect.estimate import chips, memory
from xlaops._inspect.estimate.timing import Timing
from xlaops._inspect.report.report import Memory

from . import fitting
from .runs import Run, read

ROOT = Path(__file__).parents[2]
PLOT = ROOT / "docs/published.svg"
#: Throughputs that differ by less are a tie, since repeats of one run differed by 1.7%.
TIE = 0.02
OFFLINE = {"TPU_SKIP_MDS_QUERY": "1", "HF_HUB_OFFLINE": "1", "DECOUPLE_GCLOUD": "TRUE"}


def _partition(runs: list[Run], checkout: Path, folder: Path) -> None:
    if missing := [run.id for run in runs if not (folder / f"{run.id}.pickle").exists()]:
        paths = os.pathsep.join([str(checkout / "src"), str(ROOT)])
        environment = os.environ | OFFLINE | {"JAX_PLATFORMS": "cpu", "PYTHONPATH": paths}
        command = [sys.executable, "-m", f"{__package__}.maxtext", str(folder), *missing]
        subprocess.run(command, env=environment, stdout=sys.stderr, check=True)


def _errors(ratios: Iterable[float]) -> str:
    errors = [abs(ratio - 1) for ratio in ratios]
    return f"median {statistics.median(errors):.1%}, mean {statistics.mean(errors):.1%}"


def misordered_pairs(runs: list[Run], seconds: Mapping[str, float]) -> dict[tuple[str, str], bool]:
    """Tells for each two runs of a series whether the estimates name the wrong one as faster."""
    found = {}
    for a, b in itertools.combinations(runs, 2):
        if a.series & b.series and a.seconds and b.seconds:
            tokens = a.tokens_per_device / b.tokens_per_device
            real = math.log(tokens * b.seconds / a.seconds)
            if abs(real) > TIE:
                found[a.id, b.id] = real * math.log(tokens * seconds[b.id] / seconds[a.id]) <= 0
    return found


def _print_times(label: str, runs: list[Run], seconds: Mapping[str, float]) -> None:
    pairs = misordered_pairs(runs, seconds)
    errors = _errors(seconds[run.id] / run.seconds for run in runs if run.seconds)
    print(
        f"time, {label}: {errors}; {sum(pairs.values())} of {len(pairs)} pairs in the wrong order"
    )
    for pair in itertools.compress(pairs, pairs.values()):
        print("   ", *pair)


def _print_memory(runs: list[Run], needs: Mapping[str, Memory]) -> None:
    if ratios := [needs[run.id].total / run.memory_bytes for run in runs if run.memory_bytes]:
        print(f"memory: {_errors(ratios)}")
    for ran, label in (True, "ran"), (False, "were refused"):
        verdicts = [memory.fits(needs[run.id]) for run in runs if run.ran == ran]
        fit, near, refused = map(verdicts.count, (True, None, False))
        print(f"of {len(verdicts)} that {label}: {fit} fit, {near} too near, {refused} do not fit")


def _plot(runs: list[Run], seconds: Mapping[str, float]) -> None:
    import matplotlib.pyplot as plt

    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "xlaops"})
    figure, axes = plt.subplots(figsize=(6, 5.5), layout="constrained")
    ends, ticks = (1, 160), (1, 3, 10, 30, 100)
    axes.fill_between(
        ends,
        *([end * side for end in ends] for side in (0.9, 1.1)),
        color="0.88",
        label="within 10%",
    )
    for chip, marker in zip(chips.SPEEDS, "os^Dv", strict=True):
        points = [(run.seconds, seconds[run.id]) for run in runs if run.topology.chip.name == chip]
        axes.scatter([x for x, _ in points], [y for _, y in points], 22, marker=marker, label=chip)
    axes.set(xscale="log", yscale="log", xlim=ends, ylim=ends)
    axes.set(xlabel="published step, in seconds", ylabel="estimated step, in seconds")
    for axis in axes.xaxis, axes.yaxis:
        axis.set_ticks(ticks, map(str, ticks))
    axes.legend(frameon=False)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(PLOT, metadata={"Date": None, "Creator": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("main", type=Path, help="a checkout of AI-Hypercomputer/maxtext")
    parser.add_argument("hunyuan3", type=Path, nargs="?", help="one of yangwhale/maxtext")
    parser.add_argument("--keep", type=Path, required=True, help="where partitioned steps are kept")
    options = parser.parse_args()
    options.keep.mkdir(parents=True, exist_ok=True)
    runs = []
    for name in "main", "hunyuan3":
        own = [run for run in read() if run.checkout == name]
        if (checkout := getattr(options, name)) is None:
            print(f"left out: {len(own)} runs that need a checkout of {name}")
        elif not (checkout / "src/maxtext").is_dir():
            parser.error(f"{checkout} is no checkout of MaxText: it has no src/maxtext")
        else:
            _partition(own, checkout.resolve(), options.keep)
            runs += own

    timings: dict[str, Timing] = {}
    seconds, needs = {}, {}
    for run in runs:
        stored = pickle.loads((options.keep / f"{run.id}.pickle").read_bytes())
        timings[run.id] = stored.timing(run)
        seconds[run.id] = fitting.seconds(timings[run.id], chips.FITTED_TIMES)
        needs[run.id] = needed = memory.needed(stored.summary, run.topology.chip.bytes_limit)
        time = f"{seconds[run.id] / run.seconds:.2f}" if run.seconds else ""
        size = f"{needed.total / run.memory_bytes:.2f}" if run.memory_bytes else ""
        print(
            f"{run.id:34} time {time:4}  memory {size:4}  ran={run.ran} fits={memory.fits(needed)}"
        )
    timed = [run for run in runs if run.seconds]
    _print_memory(runs, needs)
    _print_times("as shipped", timed, seconds)

    fit = fitting.Fit(timed, timings)
    constants = {source: fit.without(source) for source in {run.source for run in timed}}
    held_out = {run.id: fitting.seconds(timings[run.id], constants[run.source]) for run in timed}
    _print_times("each source held out", timed, held_out)
    print("fitted on all:", *(f"{k}={v:.3g}" for k, v in fit.without(None)._asdict().items()))
    if options.hunyuan3:
        _plot(timed, seconds)


if __name__ == "__main__":
    main()
