"""Measures the shuffle's ratios, and gives a table and a chart: `python -m benches.chart`."""

import statistics
import timeit
from pathlib import Path

# asv would take a class that is imported here for a second benchmark.
from . import all_to_all

CHART = Path(__file__).parent.parent / "docs/shuffle.svg"


def main() -> None:
    import matplotlib.pyplot as plt

    peers, workloads = all_to_all.AllToAllRatios.params
    measure = all_to_all.AllToAllRatios().track_time
    speeds = {peer: [1 / measure(peer, workload) for workload in workloads] for peer in peers}
    print(f"| workload | {' | '.join(peers)} |\n|{' --- |' * (len(peers) + 1)}")
    for workload, *row in zip(workloads, *speeds.values(), strict=True):
        print(f"| {workload} | {' | '.join(f'{speed:.2f}' for speed in row)} |")
    first = all_to_all.AllToAllFirstCall().track_time()
    print(f"\nruns of 1 KiB, a first call: {first * 1e3:.1f} ms")
    for name, is_new in ("a later call", True), ("into out", False):
        run = all_to_all.Contenders(all_to_all.WORKLOADS["runs of 1 KiB"]).xlaops(is_new)
        print(f"{name}: {statistics.median(timeit.repeat(run, number=1, repeat=9)) * 1e3:.1f} ms")

    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "xlaops"})
    figure, axes = plt.subplots(figsize=(8, 6.5), layout="constrained")
    for offset, (peer, column) in zip((-0.3, -0.1, 0.1, 0.3), speeds.items(), strict=True):
        axes.barh([row + offset for row in range(len(workloads))], column, 0.19, label=peer)
    axes.axvline(1, color="black", linewidth=1)
    axes.set_yticks(range(len(workloads)), workloads)
    axes.invert_yaxis()
    axes.set_xlabel("speed of host.all_to_all over that of the other; right of the line is faster")
    axes.legend(title="against", frameon=False)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(CHART, metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
