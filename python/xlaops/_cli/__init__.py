"""The `xlaops` command."""

import argparse
import os
import sys
from collections.abc import Sequence
from pathlib import Path

import xlaops
from xlaops._cli import check, infer, ops, show, tpu
from xlaops._cli.syntax import UsageError

ARGUMENTS_HELP = "such as input=bf16[?,64], split_dimension=1 or group_assignment=[[0,1]]"


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("xlaops", description="XLA's operators.", allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"xlaops {xlaops.__version__}")
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, run: object, summary: str) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        added.add_argument("--json", action="store_true", help="print JSON, for a script")
        added.set_defaults(run=run, parser=added)
        return added

    listing = command("ops", ops.run, "List the ops, or show one op's rules.")
    listing.add_argument("op", nargs="?", metavar="OP")

    inferring = command("infer", infer.run, "Check a call and print the types of its results.")
    inferring.add_argument("op", metavar="OP")
    inferring.add_argument("arguments", nargs="*", metavar="NAME=VALUE", help=ARGUMENTS_HELP)
    inferring.add_argument("--replicas", type=int, help="how many replicas run a collective")

    showing = command("show", show.run, "Draw which block goes to which replica.")
    showing.add_argument("op", nargs="?", default="AllToAll", metavar="OP", help="or AllGather")
    showing.add_argument("arguments", nargs="*", metavar="NAME=VALUE", help=ARGUMENTS_HELP)
    showing.add_argument("--replicas", type=int, help="default: those of the groups, or 4")
    showing.add_argument("--svg", type=Path, metavar="FILE", help="also write the picture here")

    checking = command("check", check.run, "Trace a JAX program and report its faults.")
    checking.add_argument(
        "function", metavar="FILE:FUNCTION", help="takes the mesh and returns (fn, args)"
    )
    checking.add_argument("--mesh", required=True, metavar="AXES", help="such as fsdp=4,tp=4")

    compiling = command("tpu", tpu.run, "Compile a function for a TPU slice, and report on it.")
    compiling.add_argument("function", metavar="FILE:FUNCTION")
    compiling.add_argument("arguments", nargs="*", metavar="TYPE", help="such as bf16[8,128]")
    compiling.add_argument("--topology", required=True, help="such as v5e:2x4")
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    parser = build_parser()
    # Arguments may come on either side of a flag, which argparse alone does not allow here.
    options, rest = parser.parse_known_args(arguments)
    if rest and (options.command in ("ops", "check") or any(word.startswith("-") for word in rest)):
        options.parser.error(f"unrecognized arguments: {' '.join(rest)[:200]}")
    options.arguments = [*getattr(options, "arguments", ()), *rest]
    try:
        status: int = options.run(options)
        sys.stdout.flush()
    except UsageError as error:
        print(f"xlaops {options.command}: {error}", file=sys.stderr)
        return 2
    except BrokenPipeError:
        # The reader has gone, as `head` does. Python would complain again when it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    return status
