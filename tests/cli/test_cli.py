import json
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from helpers import ROOT
from xlaops import TensorSpec, _cli, raw_ops
from xlaops._cli import picture, syntax

EXCHANGE = ["AllToAll", "input=bf16[?,64]", "split_dimension=1", "concat_dimension=0"]


@pytest.fixture
def run(capsys):
    def run(*arguments):
        return (_cli.main(list(map(str, arguments))), *capsys.readouterr())

    return run


def test_ops(run):
    assert [entry["op"] for entry in json.loads(run("ops", "--json")[1])] == raw_ops.__all__
    assert len(run("ops")[1].splitlines()) == len(raw_ops.__all__)
    assert "split_count_positive" in run("ops", "all_to_all")[1]
    assert {"id": "square", "require": "rows == columns"} in json.loads(
        run("ops", "XlaSelfAdjointEig", "--json")[1]
    )["rules"]
    assert run("ops", "AllToAl") == (
        2,
        "",
        "xlaops ops: there is no op 'AllToAl'; did you mean AllToAll?\n",
    )


@pytest.mark.parametrize(
    ("arguments", "printed"),
    [
        ([*EXCHANGE, "group_assignment=[[0, 1]]"], "bf16[?,32]\n"),
        (["--replicas", 4, *EXCHANGE], "bf16[?,16]\n"),
        ([*EXCHANGE[:2], "--replicas", 4, *EXCHANGE[2:]], "bf16[?,16]\n"),
        (["AllToAllTuple", "inputs=[s8[1,?], s8[?,2]]"], "s8[1,2]\ns8[1,2]\n"),
        (
            [
                "XlaReduce",
                "input=f32[2,3]",
                "init_value=f32[]",
                "dimensions_to_reduce=[0]",
                "reducer=max",
            ],
            "f32[3]\n",
        ),
        (
            [
                "XlaDot",
                "lhs=f32[2,3]",
                "rhs=f32[3]",
                "dimension_numbers=(([1],[0]),([],[]))",
                "precision_config=highest",
            ],
            "f32[2]\n",
        ),
        (["XlaEinsum", "a=f32[*]", "b=f32[3,4]", "equation=ij,jk->ik"], "f32[?,4]\n"),
    ],
)
def test_infer(run, arguments, printed):
    assert run("infer", *arguments) == (0, printed, "")


def test_infer_as_json(run):
    assert json.loads(run("infer", *EXCHANGE, "--replicas=4", "--json")[1]) == {
        "results": [{"dtype": "bfloat16", "shape": [None, 16]}]
    }
    status, printed, message = run("infer", *EXCHANGE, "--replicas=5", "--json")
    assert (status, json.loads(printed)["error"]["constraint"]) == (1, "split_divisible")
    assert "64 not divisible by split_count 5" in message


@pytest.mark.parametrize(
    "arguments",
    [
        ["infer", "XlaSort", "input=f32[1 2]"],
        ["infer", "XlaSort", "input=f32(2)"],
        ["infer", "XlaSort", "x=f32[2]"],
        ["infer", "XlaSort", "input=f32[2]", "input=f32[2]"],
        ["infer", "AllGather", "group_assignment=" + "[" * 5000],
        ["infer", "AllGather", "concat_dimension=__import__('os')"],
        ["show", "XlaSort"],
        ["show", "--replicas", 33],
        ["show", "--svg", ROOT],
        ["tpu", "missing.py:f", "--topology", "v5e:2x2"],
        ["tpu", f"{ROOT}/examples/fft_2d.py:nothing", "--topology", "v5e:2x2"],
        ["tpu", f"{ROOT}/examples/fft_2d.py:fft_2d", "--topology", "v5e:2x2"],
    ],
)
def test_what_cannot_be_read_is_one_short_line_and_status_2(run, arguments):
    status, printed, message = run(*arguments)
    assert (status, printed, message.count("\n")) == (2, "", 1) and len(message) < 300


@pytest.mark.parametrize("text", ["bf16[?,64]", " BF16 [ ? , 64 ] ", "bfloat16[?,\t64]"])
def test_spacing_and_long_names(text):
    assert syntax.tensor(text) == TensorSpec([None, 64], "bfloat16")


def test_show_follows_the_order_of_a_group(run):
    assert "replica 0  [0.0][0.1]  ->  [1.1][0.1]" in run("show", "group_assignment=[[1,0]]")[1]
    received = json.loads(run("show", "AllGather", "group_assignment=[[2,0],[1,3]]", "--json")[1])[
        "received"
    ]
    assert [[block["sender"] for block in row] for row in received] == [
        [2, 0],
        [1, 3],
        [2, 0],
        [1, 3],
    ]
    assert run("show", "group_assignment=[[0,0]]")[0] == 1


def test_the_readmes_picture_is_what_show_draws(run, tmp_path):
    run("show", "input=f32[4,8]", "split_dimension=1", "--svg", tmp_path / "new.svg")
    assert (tmp_path / "new.svg").read_text() == (ROOT / "docs/all_to_all.svg").read_text()


def test_text_in_a_picture_stays_text():
    title, rows = "</text><script>\"' & <!-- {x}", [[picture.Block(0, 0)]]
    svg = ElementTree.fromstring(picture.as_svg(picture.Picture(title, (title, title), rows, rows)))
    assert [element.text for element in svg].count(title) == 4


def test_the_exit_status_of_a_real_process():
    done = subprocess.run(
        [sys.executable, "-m", "xlaops", "infer", "XlaSort", "input=f32[]"],
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stdout) == (1, "") and done.stderr.startswith(
        "XlaSort: input must"
    )
