"""Fails if one of our ratios to a peer got worse between two commits.

Times are left out, since they move with the machine's load. `--noise` measures how far the ratios
move when nothing has changed, which is where the margin comes from.
"""

import argparse
import itertools
import json
import math
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from .racing import RATIO_UNIT

ROOT = Path(__file__).parent.parent
#: A ratio fails if it rose by more than this factor in each of this many attempts.
MARGIN, ATTEMPTS = 1.25, 5
EVERY_RATIO = r"\.track_"

#: By the benchmark's name and parameters. One that failed is infinite.
Ratios = dict[str, float]
#: Runs the benchmarks that match any of the patterns, at a commit.
Measure = Callable[[str, Sequence[str]], Ratios]


def regressions(measure: Measure, base: str, new: str, patterns: Sequence[str]) -> list[str]:
    """Measures again whatever looks worse, so that only a rise that repeats is left."""
    suspects: list[str] = []
    for attempt in range(ATTEMPTS):
        # They take turns to go first, in case the machine's load drifts.
        found = [measure(commit, patterns) for commit in (base, new)[:: (-1) ** attempt]]
        before, after = found[:: (-1) ** attempt]
        if not (before and after):
            raise SystemExit(f"no ratio was measured at {new if before else base}")
        suspects = []
        print(f"\nattempt {attempt + 1}: our time over the peer's, at {base} and at {new}")
        for name, value in after.items():
            old = before.get(name, math.inf)
            if math.isinf(value) or value > MARGIN * old:
                suspects.append(name)
            print(f"{old:10.3g} {value:10.3g}  {'worse' if name in suspects else '':5}  {name}")
        if not suspects:
            break
        patterns = [f"^{re.escape(name)}$" for name in suspects]
    return suspects


def with_asv(commit: str | None, patterns: Sequence[str], flags: Sequence[str]) -> Ratios:
    """With no commit, in the working tree. No result is kept, so none can be stale."""
    settings = json.loads((ROOT / "asv.conf.json").read_text())
    settings |= {key: str(ROOT / settings[key]) for key in ("repo", "benchmark_dir", "env_dir")}
    head = ["git", "rev-parse", "--verify", f"{commit or 'HEAD'}^{{commit}}"]
    revision = subprocess.run(head, cwd=ROOT, stdout=subprocess.PIPE, text=True).stdout.strip()
    if not revision:
        raise SystemExit(f"{commit} is not a commit")
    with tempfile.TemporaryDirectory() as folder:
        config, results = Path(folder, "asv.conf.json"), Path(folder, "results")
        config.write_text(json.dumps(settings | {"results_dir": str(results)}))
        which = [f"{revision}^!"] if commit else ["--python=same", "--set-commit-hash", revision]
        chosen = [f"--bench={pattern}" for pattern in patterns]
        # Its status also counts a benchmark that fails at the base, for want of a new function.
        subprocess.run(
            [sys.executable, "-m", "asv", "run", "--config", config, *which, *chosen, *flags]
        )
        return {name: x for name, x in read(results) if any(re.search(p, name) for p in patterns)}


def read(results: Path) -> Iterator[tuple[str, float]]:
    """The ratios in one of asv's folders of results, but for those that were skipped."""
    for path in results.glob("*/*-*.json"):
        run, benchmarks = (json.loads(p.read_text()) for p in (path, results / "benchmarks.json"))
        for name, row in run["results"].items():
            if benchmarks[name]["unit"] != RATIO_UNIT:
                continue
            columns: dict[str, Any] = dict(zip(run["result_columns"], row, strict=False))
            cases = list(itertools.product(*benchmarks[name]["params"]))
            values = columns.get("result") or [None] * len(cases)
            for case, value in zip(cases, values, strict=True):
                label = f"{name}({', '.join(case)})" if case else name
                if value is None or not math.isnan(value):
                    yield label, math.inf if value is None else value


def report_noise(runs: Sequence[Ratios]) -> None:
    pairs = itertools.permutations(runs, 2)
    moves = sorted(
        b[name] / a[name] for a, b in pairs for name in a if a[name] + b[name] < math.inf
    )
    print(f"\n{len(runs[0])} ratios, {len(runs)} runs. From one run to another, a ratio rose by")
    for share in (0.9, 0.95, 0.99, 1):
        print(
            f"  at most {moves[math.ceil(share * len(moves)) - 1] - 1:.0%} in {share:.0%} of pairs"
        )
    print(f"  more than the margin in {sum(move > MARGIN for move in moves) / len(moves):.1%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to `asv run`.")
    parser.add_argument("--base", default="HEAD~1")
    parser.add_argument("--new", default="HEAD")
    parser.add_argument("--bench", "-b", action="append", metavar="PATTERN")
    parser.add_argument("--noise", type=int, metavar="RUNS", help="of the working tree, 2 or more")
    options, flags = parser.parse_known_args()
    patterns = options.bench or [EVERY_RATIO]
    if options.noise is not None:
        report_noise([with_asv(None, patterns, flags) for _ in range(max(options.noise, 2))])
    elif worse := regressions(
        lambda commit, patterns: with_asv(commit, patterns, flags),
        options.base,
        options.new,
        patterns,
    ):
        rule = f"failed, or rose by more than {MARGIN - 1:.0%}, in each of {ATTEMPTS} attempts"
        raise SystemExit("\n  ".join([f"\nThese {rule}:", *worse]))


if __name__ == "__main__":
    main()
