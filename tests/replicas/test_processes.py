import json
import socket
import subprocess
import sys

import numpy as np
import pytest

import references
from helpers import ROOT, on_linux

pytestmark = [on_linux, pytest.mark.xdist_group("processes")]


@pytest.fixture(scope="module")
def outcomes():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    commands = [
        [sys.executable, ROOT / "tests/replicas/two_processes.py", id_, str(port)] for id_ in "01"
    ]
    pair = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for command in commands]
    try:
        outputs = [process.communicate(timeout=240)[0] for process in pair]
    finally:
        for process in pair:
            process.kill()
            process.communicate()
    assert [process.returncode for process in pair] == [0, 0]
    return [
        json.loads(output.partition("outcome:")[2].split("\n")[0] or "null") for output in outputs
    ]


def joined(outcomes, name):
    first, second = (outcome[name] for outcome in outcomes)
    assert len(first) == len(second) and not first.keys() & second.keys()
    return [row for _, row in sorted((first | second).items())]


@pytest.mark.parametrize(("name", "replicas"), [("first", 4), ("fewer", 2), ("last", 4)])
def test_replicas_span_both_processes(outcomes, name, replicas):
    x = np.arange(replicas * 16).reshape(replicas, 4, 4)
    assert joined(outcomes, name) == references.all_to_all(x, [range(replicas)], 0, 0).tolist()


def test_a_reduce_scatter_of_four_mib_each(outcomes):
    assert [outcome["large sum"] for outcome in outcomes] == [[True, True]] * 2


def test_a_result_can_be_passed_on_and_differentiated(outcomes):
    assert joined(outcomes, "routed") == [[5, 9], [2, 6], [3, 7], [4, 8]]
    assert joined(outcomes, "gradient") == joined(outcomes, "jitted") == [[4]] * 4


def test_an_expert_layer_agrees_with_the_dense_one(outcomes):
    errors = [error for outcome in outcomes for error in outcome["experts"]]
    assert len(errors) == 12 and max(errors) < 1e-5


@pytest.mark.parametrize(
    ("name", "phrases"),
    [
        ("dtype", ["float32", "int32"]),
        ("split", ["(0, 0)", "(1, 0)"]),
        ("size", ["[4,4]", "[8,4]"]),
        ("replicas", ["2 replicas", "4 replicas"]),
        ("under jit", ["Min", "Max"]),
        ("reduce_op", ["Add", "Mean"]),
        ("permutation", ["(0, 1)", "(0, 2)"]),
    ],
)
def test_a_disagreement_is_an_error_on_both(outcomes, name, phrases):
    for constraint, message in (outcome[name] for outcome in outcomes):
        assert constraint == "processes_agree"
        assert all(phrase in message for phrase in phrases), message


@pytest.mark.parametrize(
    ("name", "constraint"),
    [("one refuses", "split_divisible"), ("one has too many", "replicas_fit_devices")],
)
def test_an_error_on_one_is_an_error_on_both(outcomes, name, constraint):
    other, own = (outcome[name] for outcome in outcomes)
    assert (other[0], own[0]) == ("processes_agree", constraint)
    assert own[1].split("\n")[0] in other[1]


def test_a_peer_that_dies_gives_an_error(outcomes):
    kind, message = outcomes[0]["peer has died"]
    assert kind == "ConnectionError" and "did not answer" in message
