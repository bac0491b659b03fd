"""Coverage-guided fuzzing: `python -m fuzzing.guided specs|shapes [libFuzzer flags]`."""

import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["opgen", "xlaops"]):
    from fuzzing import parsers

TARGETS = {
    "specs": (parsers.check_spec, [path.read_bytes() for path in parsers.SPECS.glob("ops/*.yaml")]),
    "shapes": (parsers.check_shapes, parsers.SHAPES),
}


def main(target, *flags):
    check, samples = TARGETS[target]

    def run(data):
        check(data)

    with tempfile.TemporaryDirectory() as corpus:
        for number, sample in enumerate(samples):
            Path(corpus, str(number)).write_bytes(sample)
        atheris.Setup([target, corpus, "-timeout=10", *flags], run)
        atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
