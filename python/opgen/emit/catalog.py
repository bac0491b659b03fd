"""The ops as JSON, for `xlaops ops`."""

import json
from collections.abc import Sequence

from opgen.emit import prose
from opgen.model import Check, Let, Op


def emit(ops: Sequence[Op]) -> str:
    catalog = {
        "notice": prose.notice("specs/ops"),
        "ops": {op.name: _entry(op) for op in prose.public(ops)},
    }
    return json.dumps(catalog, indent=1) + "\n"


def _entry(op: Op) -> dict[str, object]:
    return {
        "function": op.function and op.function.name,
        "doc": op.doc,
        "dtypes": op.dtypes,
        "arguments": [
            {"name": parameter.name, "type": parameter.spelling, "doc": prose.described(parameter)}
            for parameter in op.parameters
        ],
        "rules": list(map(_rule, op.constraints)),
        "results": [
            {"name": output.name, "spec": output.spelling, "doc": output.doc}
            for output in op.outputs
        ],
    }


def _rule(step: Let | Check) -> dict[str, str]:
    if isinstance(step, Let):
        return {"let": step.name, "value": step.spelling}
    return {"id": step.id, "require": step.spelling}
