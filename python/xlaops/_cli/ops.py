"""`xlaops ops`."""

from argparse import ArgumentParser, Namespace
from typing import Any

from xlaops._cli import catalog
from xlaops._cli.output import print_json, print_table

SUMMARY = "List the ops, or show one op's rules."


def declare(parser: ArgumentParser) -> None:
    parser.add_argument("op", nargs="?", metavar="OP")


def run(options: Namespace) -> int:
    if options.op:
        op, entry = catalog.find(options.op)
        print_json({"op": op, **entry}) if options.json else _describe(op, entry)
        return 0
    rows = [
        (op, entry["function"], catalog.summary(entry)) for op, entry in catalog.entries().items()
    ]
    if options.json:
        print_json([dict(zip(("op", "function", "summary"), row, strict=True)) for row in rows])
    else:
        print_table([[cell or "" for cell in row] for row in rows])
    return 0


def _describe(op: str, entry: Any) -> None:
    print(f"{op} (xlaops.{entry['function'] or f'raw_ops.{op}'})\n\n{entry['doc']}")
    sections = {
        "Dtypes": [(name, ", ".join(names)) for name, names in entry["dtypes"].items()],
        "Arguments": [tuple(argument.values()) for argument in entry["arguments"]],
        "Rules": [
            (rule["id"], rule["require"])
            if "id" in rule
            else ("", "let {let} = {value}".format(**rule))
            for rule in entry["rules"]
        ],
        "Results": [tuple(result.values()) for result in entry["results"]],
    }
    for title, rows in sections.items():
        if rows:
            print(f"\n{title}:")
            print_table(rows, indent="  ")
