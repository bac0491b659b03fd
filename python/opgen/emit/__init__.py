"""One emitter per target."""

import subprocess
import tempfile
from pathlib import Path

from opgen.emit import (
    catalog,
    python_functions,
    python_tables,
    reference,
    rust_dtypes,
    rust_messages,
    rust_ops,
)
from opgen.model import Specs

GENERATED_PYTHON = "python/xlaops/_ops/generated"
GENERATED_RUST = "rust/core/src/generated"


def emit_all(specs: Specs) -> dict[str, str]:
    """The text of every generated file, by its path in the repository."""
    dtypes = specs.vocabulary.dtypes.values()
    rust = {f"{rust_ops.module_name(op)}.rs": rust_ops.emit_op(op) for op in specs.ops}
    rust["messages.rs"] = rust_messages.emit(specs.vocabulary.messages)
    rust["dtypes.rs"] = rust_dtypes.emit(dtypes)
    rust["mod.rs"] = rust_ops.emit_index(specs.ops)
    return {
        **{f"{GENERATED_RUST}/{name}": text for name, text in _rustfmt(rust).items()},
        "python/xlaops/raw_ops.py": python_functions.emit_raw_ops(specs.ops),
        f"{GENERATED_PYTHON}/functions.py": python_functions.emit_functions(specs.ops),
        f"{GENERATED_PYTHON}/exports.py": python_tables.emit_exports(specs.ops),
        f"{GENERATED_PYTHON}/ops.py": python_tables.emit_ops(specs.ops),
        f"{GENERATED_PYTHON}/dtypes.py": python_tables.emit_dtypes(dtypes),
        f"{GENERATED_PYTHON}/catalog.json": catalog.emit(specs.ops),
        "docs/ops.md": reference.emit(specs),
    }


def _rustfmt(files: dict[str, str]) -> dict[str, str]:
    settings = ["--edition=2024", "--config=use_small_heuristics=Max"]
    with tempfile.TemporaryDirectory() as folder:
        for name, text in files.items():
            Path(folder, name).write_text(text, "utf-8")
        subprocess.run(["rustfmt", *settings, Path(folder, "mod.rs")], check=True)
        return {name: Path(folder, name).read_text("utf-8") for name in files}
