"""The long run of random programs. It prints the rates, and each trial that fell short."""

import argparse
import collections
import os
import sys

os.environ.update(TPU_SKIP_MDS_QUERY="1", JAX_PLATFORMS="cpu", JAX_NUM_CPU_DEVICES="8")

import jax

from comparing.trials import compiling_quickly, trial


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seeds", type=int, nargs="*", help="trials to repeat")
    parser.add_argument("--trials", type=int, default=0, help="how many to run")
    parser.add_argument("--start", type=int, default=0, help="the seed of the first")
    options = parser.parse_args()
    counts = collections.defaultdict(collections.Counter)
    for seed in *options.seeds, *range(options.start, options.start + options.trials):
        change, verdict, place, text = trial(seed)
        for row in change, "all":
            counts[row][f"{verdict}, {place}" if place else verdict] += 1
        if seed in options.seeds or (verdict != "harmless" and place != "first"):
            print(f"seed {seed}: {verdict}, {place}: {text}\n", flush=True)
        if seed % 100 == 99:
            print(f"up to seed {seed}: {dict(counts['all'])}\n", flush=True)
            jax.clear_caches()
    for row, some in sorted(counts.items()):
        print(f"{row}: {dict(sorted(some.items()))}")
    return any(not each.startswith(("found", "harmless")) for each in counts["all"])


if __name__ == "__main__":
    with compiling_quickly():
        sys.exit(main())
