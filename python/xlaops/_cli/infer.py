"""`xlaops infer`."""

from argparse import Namespace

from xlaops._cli import catalog, syntax
from xlaops._cli.output import print_json, refused
from xlaops._native import InvalidArgumentError, infer


def run(options: Namespace) -> int:
    op, entry = catalog.find(options.op)
    try:
        arguments = syntax.keywords(options.arguments, catalog.argument_types(entry))
        results = infer(op, num_replicas=options.replicas, **arguments)
    except InvalidArgumentError as error:
        return refused(error, options.json)
    if options.json:
        print_json(
            {"results": [{"dtype": spec.dtype.name, "shape": spec.shape} for spec in results]}
        )
    else:
        for spec in results:
            print(syntax.format_tensor(spec))
    return 0
