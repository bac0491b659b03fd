"""The flags that the four commands share. Each `add_` function declares some; the others read."""

import math
import re
from argparse import ArgumentParser, Namespace

from xlaops._native import MAX_REPLICAS, InvalidArgumentError
from xlaops._program import topologies
from xlaops._program.errors import UsageError, unreadable
from xlaops._program.topologies import Topology

_SCRIPT_HELP = (
    "With no FILE:FUNCTION, the words after -- are the command that you would launch on the slice, "
    "as in: --topology v5p-128 -- python train.py --lr 3e-4. Your script really runs, on fake "
    "devices, with all its side effects (files, downloads, trackers) up to its step. Nothing runs "
    "after that. With a FILE:FUNCTION, they are the file's own command line."
)


def add_program(parser: ArgumentParser) -> None:
    """Declares a `build`, or in its place a launch command and the `call` that is its step."""
    add_build(parser)
    parser.add_argument(
        "--call",
        metavar="NAME",
        help="a script's step, by its jitted function, or NAME:2 for that function's second trace "
        "(default: the first call with a backward pass)",
    )
    parser.epilog = _SCRIPT_HELP


def add_build(parser: ArgumentParser) -> None:
    """Declares `function`, `file_arguments`, `explicit` and `traceback`."""
    parser.add_argument(
        "function",
        nargs="?",
        metavar="FILE:FUNCTION",
        help="takes the mesh and returns (fn, args); FILE is a path or a module's dotted name",
    )
    parser.add_argument("--explicit", action="store_true", help="give the mesh explicit axes")
    parser.add_argument("--traceback", action="store_true", help="show all frames of a failure")
    parser.set_defaults(file_arguments=[])
    parser.epilog = "Words after -- go to the file, as its own command line."


def add_mesh(parser: ArgumentParser, help: str = "such as fsdp=4,tp=4") -> None:
    parser.add_argument("--mesh", action="append", metavar="AXES", help=help)


def add_topology(parser: ArgumentParser, *, required: bool) -> None:
    parser.add_argument(
        "--topology", required=required, help="trace as this TPU slice, such as v5p:4x4x8"
    )
    parser.add_argument(
        "--slices", type=int, default=1, metavar="N", help="the first axis spans N such slices"
    )


def add_reporting(parser: ArgumentParser) -> None:
    """`strict`, and `format`, which `main` keeps in step with `json`."""
    parser.add_argument("--strict", action="store_true", help="exit 1 on a warning too")
    parser.add_argument(
        "--format",
        choices=("text", "json", "github"),
        help="github puts findings on the lines of a pull request (default: text)",
    )


def require_program(options: Namespace) -> None:
    """Refuses a launch command where only a `build` will do."""
    if "explicit" in options and "call" not in options and not options.function:
        raise UsageError(
            "give a FILE:FUNCTION that takes the mesh and returns (fn, args). This command runs "
            "that build on several meshes, so it cannot take a script, which makes its own"
        )


def command(options: Namespace) -> list[str] | None:
    """Returns the launch command, or None if the program is a `build`."""
    if options.function:
        if options.call:
            raise UsageError("--call chooses among the calls of a script, so give no FILE:FUNCTION")
        return None
    if not options.file_arguments:
        raise UsageError("give a launch command, as in `-- python train.py`, or a FILE:FUNCTION")
    for flag in ("mesh", "explicit"):
        if getattr(options, flag, None):
            raise UsageError(f"a script makes its own mesh, so leave out --{flag}")
    if not options.topology:
        raise UsageError("a script needs --topology, to know which devices it has")
    return list(options.file_arguments)


def meshes(options: Namespace) -> list[dict[str, int]]:
    """Returns the sizes that each `--mesh` gives."""
    if not options.mesh:
        raise UsageError("a FILE:FUNCTION needs --mesh, as in --mesh fsdp=4,tp=4")
    return list(map(_sizes, options.mesh))


def mesh(options: Namespace) -> dict[str, int]:
    """Returns the sizes that the only `--mesh` gives."""
    sizes, *others = meshes(options)
    if others:
        raise UsageError("give --mesh once, with all its axes, as in --mesh fsdp=4,tp=4")
    return sizes


def topology(options: Namespace, sizes: dict[str, int] | None = None) -> Topology | None:
    """What `--topology` and `--slices` give. It must have room for a mesh of just those `sizes`."""
    if options.topology is None:
        if options.slices != 1:
            raise UsageError("--slices needs --topology")
        return None
    try:
        found = topologies.parse(options.topology, options.slices, op="--topology")
        if sizes:
            topologies.require_fit(found, sizes, op="--mesh")
    except InvalidArgumentError as error:
        raise UsageError(str(error)) from None
    return found


def _sizes(text: str) -> dict[str, int]:
    sizes: dict[str, int] = {}
    for word in text.split(","):
        if not (parts := re.fullmatch(r"\s*([\w-]{1,100})\s*=\s*([1-9][0-9]{0,8})\s*", word)):
            raise unreadable(word, "an axis and its size, as in tp=4")
        if parts[1] in sizes:
            raise UsageError(f"the axis {parts[1]} is given twice")
        sizes[parts[1]] = int(parts[2])
        if math.prod(sizes.values()) > MAX_REPLICAS or len(sizes) > topologies.MAX_AXES:
            limits = f"{topologies.MAX_AXES} axes and {MAX_REPLICAS} devices"
            raise UsageError(f"a mesh may have at most {limits}")
    return sizes
