"""The `xlaops` command.

Each subcommand is a module with a `SUMMARY`, `declare(parser)` and `run(options) -> status`. None
may import JAX before it runs: the user's file sets the environment first.
"""

import argparse
import importlib
import os
import sys
from collections.abc import Sequence

import xlaops
from xlaops._cli import check, exiting, flags, output, reporting
from xlaops._program.errors import ProgramError, ScriptError, UsageError

DESCRIPTION = (
    "Checked XLA ops for JAX, and four commands built on the same rules. They tell you, with no "
    "TPU, whether a program will hang, is right, fits a pod, and on which mesh."
)
COMMANDS = (
    "check",
    "compare",
    "inspect",
    "plan",
    "ops",
    "infer",
    "show",
    "tpu",
)


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("xlaops", description=DESCRIPTION, allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"xlaops {xlaops.__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    for name in COMMANDS:
        module = importlib.import_module(f"{__name__}.{name}")
        summary = module.SUMMARY
        added = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        module.declare(added)
        added.add_argument("--json", action="store_true", help="print JSON, for a script")
        added.set_defaults(run=module.run, parser=added)
    return parser


def _options(words: list[str]) -> argparse.Namespace:
    parser = build_parser()
    cut = words.index("--") if "--" in words else len(words)
    # Arguments may come on either side of a flag, which argparse alone does not allow here.
    options, rest = parser.parse_known_args(words[:cut])
    if "file_arguments" in options:
        options.file_arguments = words[cut + 1 :]
    else:
        options, rest = parser.parse_known_args(words)
    if rest and ("arguments" not in options or any(word.startswith("-") for word in rest)):
        options.parser.error(f"unrecognized arguments: {' '.join(rest)[:200]}")
    options.arguments = [*getattr(options, "arguments", ()), *rest]
    if "format" in options:
        if options.json and options.format not in (None, "json"):
            options.parser.error(f"--json contradicts --format {options.format}")
        options.format = "json" if options.json else options.format or "text"
        options.json = options.format == "json"
    return options


def _status(options: argparse.Namespace) -> int:
    try:
        flags.require_program(options)
        status: int = options.run(options)
    except UsageError as error:
        print(f"xlaops {options.command}: {error}", file=sys.stderr)
        return 2
    except ScriptError as error:
        return check.report_failure(error, error.so_far, options)
    except (xlaops.InvalidArgumentError, ProgramError) as error:
        return reporting.failed(error, options)
    return status


def main(arguments: Sequence[str] | None = None) -> int:
    """With no `arguments` it is the whole process, and reads `sys.argv`."""
    options = _options(list(sys.argv[1:] if arguments is None else arguments))
    with output.stdout_for_report_alone(is_whole_process=arguments is None):
        try:
            status = _status(options)
            sys.stdout.flush()
        except BrokenPipeError:
            # The reader has gone, as `head` does. Python would complain again when it exits.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            status = 1
        except KeyboardInterrupt:
            print(f"xlaops {options.command}: interrupted", file=sys.stderr)
            status = 130
    if arguments is None:
        exiting.settle(status)
    return status
