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
        change, verdict, is_line_right, features, text = trial(seed)
        line = {None: "", True: " at its line", False: " at another line"}[is_line_right]
        for row in change, *features, "all":
            counts[row][verdict + line] += 1
        if seed in options.seeds or verdict + line not in ("harmless", "found at its line"):
            print(f"seed {seed}: {verdict}{line}: {text}\n", flush=True)
        if seed % 50 == 49:
            print(f"up to seed {seed}: {dict(counts['all'])}\n", flush=True)
            jax.clear_caches()
    for row, some in sorted(counts.items()):
        print(f"{row}: {dict(sorted(some.items()))}")
    return any(verdict.startswith("false") for verdict in counts["all"])


if __name__ == "__main__":
    with compiling_quickly():
        sys.exit(main())
