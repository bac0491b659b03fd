"""`xlaops infer`."""

from argparse import ArgumentParser, Namespace

from xlaops._cli import catalog, running, syntax
from xlaops._cli.output import print_json, refused
from xlaops._native import InvalidArgumentError, infer, refusal
from xlaops._program.errors import UsageError

SUMMARY = "Check a call and print the types of its results."


def declare(parser: ArgumentParser) -> None:
    parser.add_argument("op", metavar="OP")
    parser.add_argument("arguments", nargs="*", metavar="NAME=VALUE", help=syntax.KEYWORDS_HELP)
    parser.add_argument("--replicas", type=int, help="how many replicas run a collective")


def run(options: Namespace) -> int:
    op, entry = catalog.find(options.op)
    try:
        with running.as_a_script():
            arguments = syntax.keywords(options.arguments, catalog.argument_types(entry))
            results = infer(op, num_replicas=options.replicas, **arguments)
    except InvalidArgumentError as error:
        return refused(error, options.json)
    except UsageError:
        raise
    except (Exception, SystemExit) as error:
        # Only a function attribute, or its file, raises anything else.
        cause = f"a function raised {type(error).__name__}: {str(error)[:500]}"
        return refused(refusal(op, "function_raised", cause), options.json)
    if options.json:
        print_json(
            {"results": [{"dtype": spec.dtype.name, "shape": spec.shape} for spec in results]}
        )
    else:
        for spec in results:
            print(syntax.format_tensor(spec))
    return 0
