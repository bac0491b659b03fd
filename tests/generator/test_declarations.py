"""What a spec says of its op besides the rules: traits, function and defaults."""

import ast
import re
import shutil

import pytest

from helpers import ROOT
from opgen.emit import emit_all
from opgen.errors import SpecError
from opgen.load.ops import load_specs

SPEC = """\
op: Example
doc: Scales `x`.
inputs:
  x: {type: "tensor[any]", doc: A tensor.}
  bias: {type: "tensor[any]", default: absent, doc: Another.}
attrs:
  n: {type: int, default: -3, doc: A number.}
  scale: {type: float, default: 1e-3, doc: A factor.}
  exact: {type: bool, default: true, doc: A flag.}
  mode: {type: string, default: 'a"b', doc: A text.}
  dtype: {type: dtype, default: float8_e5m2, doc: A dtype.}
"""


@pytest.fixture
def generate(tmp_path):
    shutil.copy(ROOT / "specs/messages.yaml", tmp_path)
    (tmp_path / "ops").mkdir()

    def generate(*specs):
        for number, text in enumerate(specs):
            (tmp_path / f"ops/example{number}.yaml").write_text(text)
        return emit_all(load_specs(tmp_path))

    return generate


def signature(source):
    function = ast.parse(source).body[-1]
    for argument in ast.walk(function.args):
        argument.annotation = None
    return f"{function.name}({ast.unparse(function.args)})"


def test_defaults_of_every_scalar_type(generate):
    files = generate(SPEC)
    assert signature(files["python/xlaops/raw_ops.py"]) == (
        """Example(x, bias=None, n=-3, scale=0.001, exact=True, mode='a"b', dtype='float8_e5m2')"""
    )
    assert re.findall(r"Some\(Fallback::(.*)\)", files["rust/core/src/generated/example0.rs"]) == [
        *("Absent", "Int(-3)", "Float(0.001)", "Bool(true)"),
        *('Text("a\\"b")', "DType(DType::Float8E5m2)"),
    ]


def test_a_function_orders_renames_and_defaults(generate):
    files = generate(
        SPEC
        + "traits: [collective]\n"
        + "function: {name: f, order: [x, n], keywords: [bias], rename: {x: y}, defaults: {n: 7}}"
    )
    source = files["python/xlaops/_ops/generated/functions.py"]
    assert signature(source) == "f(y, n=7, *, bias=None, axis_name=None)"
    assert '("Example", y, bias, n, None, None, None, None, axis_name=axis_name)' in source
    assert "Scales `y`." in source and '"f"' in files["python/xlaops/_ops/generated/exports.py"]


@pytest.mark.parametrize(
    ("addition", "cause"),
    [
        ("traits: [colective]", "did you mean 'collective'"),
        ("traits: []\nconstraints: [{let: m = num_replicas}]", "must be collective"),
        ("function: {name: f, order: [n]}", "leaves out 'x'"),
        ("function: {name: f, order: [x, x]}", "two parameters named 'x'"),
        ("function: {name: f, rename: {x: n}}", "two parameters named 'n'"),
        ("function: {name: f, rename: {z: y}}", "unknown parameter 'z'"),
        ("function: {name: f, order: [n, x], defaults: {n: 1}}", "a later parameter has none"),
        ("function: {name: f, defaults: {scale: inf}}", "not a default"),
        ("  other: {type: dtype, default: float9, doc: A dtype.}", "not a default"),
    ],
)
def test_mistakes_get_their_line(generate, addition, cause):
    with pytest.raises(SpecError, match=f"example0.yaml:12: .*{re.escape(cause)}"):
        generate(SPEC + addition)


def test_only_a_function_written_by_hand_serves_two_ops(generate):
    twins = [SPEC, SPEC.replace("op: Example", "op: Twin")]
    assert (
        '"f": "_ops.functions"'
        in generate(*(f"{spec}function: f" for spec in twins))[
            "python/xlaops/_ops/generated/exports.py"
        ]
    )
    with pytest.raises(SpecError, match="the function f is also in"):
        generate(*(spec + "function: {name: f}" for spec in twins))


def test_specs_from_before_traits_keep_their_meaning(tmp_path):
    shutil.copytree(ROOT / "specs", tmp_path, dirs_exist_ok=True)
    (tmp_path / "dtypes.yaml").unlink()
    for path in tmp_path.glob("ops/*.yaml"):
        path.write_text(re.sub(r"(?m)^traits: \[(collective|per_replica)\]$", "", path.read_text()))
    old, new = (emit_all(load_specs(folder)) for folder in (tmp_path, ROOT / "specs"))
    assert old["python/xlaops/raw_ops.py"] == new["python/xlaops/raw_ops.py"]


def test_the_projects_own_specs_state_their_traits():
    for op in load_specs(ROOT / "specs").ops:
        assert not op.traits or "\ntraits:" in (ROOT / op.location.file).read_text(), op.name
