"""`xlaops show`. The picture comes from running the host kernel on labelled blocks."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

import numpy as np

from xlaops import host
from xlaops._cli import catalog, syntax
from xlaops._cli.output import print_json, refused
from xlaops._cli.picture import Block, Picture, as_svg, as_text
from xlaops._native import InvalidArgumentError, TensorSpec, infer
from xlaops._program.errors import UsageError

DEFAULT_REPLICAS = 4
MAX_REPLICAS = 32
SUMMARY = "Draw which block goes to which replica."


def declare(parser: ArgumentParser) -> None:
    parser.add_argument("op", nargs="?", default="AllToAll", metavar="OP", help="or AllGather")
    parser.add_argument("arguments", nargs="*", metavar="NAME=VALUE", help=syntax.KEYWORDS_HELP)
    parser.add_argument("--replicas", type=int, help="default: those of the groups, or 4")
    parser.add_argument("--svg", type=Path, metavar="FILE", help="also write the picture here")


def run(options: Namespace) -> int:
    if "=" in options.op:
        options.op, options.arguments = "AllToAll", [options.op, *options.arguments]
    op, entry = catalog.find(options.op)
    if op not in ("AllToAll", "AllGather"):
        raise UsageError(f"only AllToAll and AllGather can be drawn, not {op}")
    try:
        arguments = syntax.keywords(options.arguments, catalog.argument_types(entry))
        picture = _picture(op, catalog.summary(entry), arguments, options.replicas)
    except InvalidArgumentError as error:
        return refused(error, options.json)
    if options.svg:
        try:
            options.svg.write_text(as_svg(picture), "utf-8")
        except OSError as error:
            raise UsageError(f"cannot write {options.svg}: {error.strerror}") from None
    if options.json:
        received = [[block._asdict() for block in row] for row in picture.after]
        print_json({"op": op, "received": received})
    else:
        print(as_text(picture))
    return 0


def _picture(op: str, summary: str, arguments: dict[str, Any], replicas: int | None) -> Picture:
    dimensions = (
        ["concat_dimension", "split_dimension"] if op == "AllToAll" else ["concat_dimension"]
    )
    call = {"input": TensorSpec(None, "float32"), **dict.fromkeys(dimensions, 0), **arguments}
    infer(op, num_replicas=replicas, **call)
    groups = arguments.get("group_assignment")
    count = replicas or (int(np.size(groups)) if groups else DEFAULT_REPLICAS)
    if count > MAX_REPLICAS:
        raise UsageError(f"a picture holds at most {MAX_REPLICAS} replicas, not {count}")
    (result,) = infer(op, num_replicas=count, **call)

    blocks = (len(groups[0]) if groups else count) if op == "AllToAll" else 1
    before = np.arange(count * blocks).reshape(count, blocks)
    if op == "AllToAll":
        after = host.all_to_all(
            before, split_dimension=0, concat_dimension=0, group_assignment=groups
        )
    else:
        after = host.all_gather(before, groups)
    labelled = [
        [[Block(*divmod(n, blocks)) for n in row] for row in x.tolist()] for x in (before, after)
    ]
    headings = ["before", "after"]
    if "input" in arguments:
        headings[0] += f": {syntax.format_tensor(call['input'])}"
        headings[1] += f": {syntax.format_tensor(result)}"
    return Picture(f"{op}: {summary}", (headings[0], headings[1]), *labelled)
