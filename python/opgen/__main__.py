"""`python -m opgen`: writes the generated files, or checks that they are fresh."""

import argparse
import sys
from pathlib import Path

from opgen.emit import GENERATED_RUST, emit_all
from opgen.errors import SpecError
from opgen.load.ops import load_specs


def outdated(files: dict[str, str], root: Path) -> list[str]:
    """The files that differ from `files`, and those that no spec accounts for any more."""
    present = {path.relative_to(root).as_posix() for path in (root / GENERATED_RUST).rglob("*.rs")}

    def is_fresh(name: str) -> bool:
        return (root / name).is_file() and (root / name).read_text("utf-8") == files.get(name)

    return sorted(name for name in present | set(files) if not is_fresh(name))


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="opgen", description=__doc__)
    parser.add_argument("--root", type=Path, default=Path(), help="the folder that holds specs/")
    parser.add_argument("--check", action="store_true", help="write nothing; fail if any is stale")
    options = parser.parse_args(arguments)
    try:
        files = emit_all(load_specs(options.root / "specs"))
    except SpecError as error:
        print(error, file=sys.stderr)
        return 1
    stale = outdated(files, options.root)
    if options.check:
        for name in stale:
            print(f"{name} is stale: run `make gen`", file=sys.stderr)
        return 1 if stale else 0
    for name in stale:
        path = options.root / name
        if name in files:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(files[name], "utf-8", newline="\n")
        else:
            path.unlink()
    print(f"{len(files)} generated files, {len(stale)} changed")
    return 0


if __name__ == "__main__":
    sys.exit(main())
