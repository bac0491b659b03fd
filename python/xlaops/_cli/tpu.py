"""`xlaops tpu`."""

import dataclasses
import inspect
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from typing import TYPE_CHECKING

import xlaops
from xlaops._cli import running, syntax
from xlaops._cli.output import print_json, print_table
from xlaops._diagnostics import units
from xlaops._program.errors import UsageError

if TYPE_CHECKING:
    from xlaops.tpu import Report

SHOWN_IDS = 8
SUMMARY = "Compile a function for a TPU slice, and report on it."


def declare(parser: ArgumentParser) -> None:
    parser.add_argument("function", metavar="FILE:FUNCTION")
    parser.add_argument("arguments", nargs="*", metavar="TYPE", help="such as bf16[8,128]")
    parser.add_argument("--topology", required=True, help="such as v5e:2x4")


def run(options: Namespace) -> int:
    specs = list(map(syntax.tensor, options.arguments))
    with running.users_code(options, verb="compiled"):
        function = syntax.function(options.function)
        try:
            inspect.signature(function).bind(*specs)
        except TypeError as error:
            advice = "give a type such as bf16[8,128] for each argument"
            raise UsageError(f"{options.function}: {error}; {advice}") from None
        from xlaops._diagnostics import progress

        with progress.shown(f"compiling {options.function} for {options.topology}"):
            report = xlaops.tpu.compile(function, *specs, topology=options.topology)
    if options.json:
        print_json(
            {key: value for key, value in dataclasses.asdict(report).items() if key != "hlo"}
        )
    else:
        _print_report(report)
    return 0


def _groups(groups: Sequence[Sequence[int]]) -> str:
    def ids(group: Sequence[int]) -> str:
        shown = group if len(group) <= SHOWN_IDS else [*group[:3], "...", group[-1]]
        return f"[{','.join(map(str, shown))}]"

    listed = " ".join(map(ids, groups[:4])) + (" ..." if len(groups) > 4 else "")
    return f"{len(groups)} of {len(groups[0])}: {listed}"


def _print_report(report: "Report") -> None:
    for finding in report.findings:
        print(finding, file=sys.stderr)
    print(f"{report.topology}: {report.num_replicas} replicas\n")
    rows = [
        (c.kind, units.size(c.bytes), _groups(c.groups), c.shape[:60]) for c in report.collectives
    ]
    print_table(
        [("collective", "bytes", "groups", "result"), *rows] if rows else [("no collectives",)]
    )
    print("\nmemory per chip")
    parts = list(dataclasses.asdict(report.memory).items())[:5]
    print_table([(name, units.size(count)) for name, count in parts], indent="  ")
