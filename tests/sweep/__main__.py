"""The long run. Trials go to a child process, so an abort or a hang is reported with its call."""

import argparse
import collections
import faulthandler
import os
import subprocess
import sys
import tempfile
import warnings

os.environ.update(TPU_SKIP_MDS_QUERY="1", JAX_PLATFORMS="cpu", JAX_NUM_CPU_DEVICES="8")

import jax

from sweep.trials import trial

HANG_SECONDS = 180
#: A new child also frees all that the last one compiled.
TRIALS_PER_CHILD = 300


def run_here(numbers):
    warnings.simplefilter("error")
    for number in numbers:
        faulthandler.dump_traceback_later(HANG_SECONDS, exit=True)
        try:
            outcome = "right" if trial(number).run(compiles_for_tpu=True) else "no such call"
        except Exception as error:
            outcome = f"FAILED {type(error).__name__}: {' '.join(str(error).split())[:300]}"
        print(outcome, flush=True)


def outcomes(numbers):
    while numbers:
        batch = numbers[:TRIALS_PER_CHILD]
        command = [sys.executable, "-m", "sweep", "--here", *map(str, batch)]
        with (
            tempfile.TemporaryFile("w+", errors="replace") as log,
            subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, text=True) as child,
        ):
            for line in child.stdout:
                yield numbers.pop(0), line.strip()
            if child.wait():
                log.seek(0)
                reasons = [line for line in log if line.startswith(("F", "Timeout"))]
                yield (
                    numbers.pop(0),
                    f"FAILED with exit {child.returncode}: {''.join(reasons)[:300]}",
                )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("numbers", type=int, nargs="*", help="trials to repeat")
    parser.add_argument("--trials", type=int, default=0, help="how many to run")
    parser.add_argument("--start", type=int, default=0, help="the number of the first")
    parser.add_argument("--only", default="", help="words that a trial's description must have")
    parser.add_argument("--here", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    if options.here:
        return run_here(options.numbers)
    numbers = [*options.numbers, *range(options.start, options.start + options.trials)]
    wanted = [n for n in numbers if all(word in repr(trial(n)) for word in options.only.split())]
    counts = collections.Counter()
    for number, outcome in outcomes(wanted):
        has_failed = outcome.startswith("FAILED")
        counts["FAILED" if has_failed else outcome] += 1
        if has_failed:
            print(
                number,
                trial(number),
                outcome,
                f"  {trial(number).sample().call}",
                sep="\n",
                flush=True,
            )
    print(dict(counts))
    return bool(counts["FAILED"])


if __name__ == "__main__":
    sys.exit(main())
