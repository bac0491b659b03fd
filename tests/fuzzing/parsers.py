"""Coverage-guided fuzzing of the spec loader and of the command line's syntax.

`python -m fuzzing.parsers specs|shapes [libFuzzer flags]`
"""

import ast
import functools
import sys
import tempfile
from pathlib import Path

from opgen import document, load
from opgen.emit import catalog, raw_ops, reference, rust_ops
from opgen.errors import SpecError
from opgen.model import Specs
from xlaops import InvalidArgumentError, infer
from xlaops._cli import syntax

SPECS = Path(__file__).parents[2] / "specs"
SHAPES = [b"bf16[?,64]", b"s32[*]", b"[f32[], f8e5m2[1, 2]]", b"[[0,1],[2,3]]", b"{'a': (1, -2.5)}"]
TYPES = {"inputs": "list[tensor]", "group_assignment": "int_array", "dtypes": "list[dtype]"}


@functools.cache
def surroundings():
    return load.load_specs(SPECS).messages, load.load_rules(SPECS)


def check_spec(data):
    """Whether it loads. If it does, every emitter must cope with it."""
    messages, rules = surroundings()
    try:
        op = load.load_op(document.parse(data, "specs/ops/fuzzed.yaml"), messages, rules)
    except SpecError as error:
        assert error.location.line >= 1 and len(str(error)) < 1000
        return False
    rust_ops.emit_op(op)
    ast.parse(raw_ops.emit([op]))
    catalog.emit([op])
    reference.emit(Specs(messages, (op,)))
    return True


def check_shapes(data):
    """Whether it can be read as tensors or as a literal."""
    text, was_read = data.decode(errors="surrogateescape"), False
    for name in TYPES:
        try:
            (value,) = syntax.keywords([f"{name}={text}"], TYPES).values()
            was_read |= name != "dtypes"
            if name == "inputs":
                assert [syntax.tensor(syntax.format_tensor(spec)) for spec in value] == value
            infer("AllToAllTuple", **{"inputs": [], name: value})
        except (syntax.UsageError, InvalidArgumentError) as error:
            assert len(str(error)) < 1200
    return was_read


def main():
    import atheris

    target, *flags = sys.argv[1:]
    check, samples = {
        "specs": (check_spec, [path.read_bytes() for path in SPECS.glob("ops/*.yaml")]),
        "shapes": (check_shapes, SHAPES),
    }[target]

    def run(data):
        check(data)

    atheris.instrument_all()
    with tempfile.TemporaryDirectory() as corpus:
        for number, sample in enumerate(samples):
            Path(corpus, str(number)).write_bytes(sample)
        atheris.Setup([target, corpus, "-timeout=10", *flags], run)
        atheris.Fuzz()


if __name__ == "__main__":
    main()
