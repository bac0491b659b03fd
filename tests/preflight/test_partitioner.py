"""Whatever happens to the child or to XLA, the caller gets a report that is right, or an error."""

import importlib
import signal
import subprocess
import sys
import threading
from pathlib import Path

import jax
import jax.numpy as jnp
import pytest

from preflight.slices import LINE, array
from xlaops import tpu
from xlaops._inspect import inspection
from xlaops._inspect.partitioner import known_module
from xlaops._inspect.partitioner import partitioning as partitioner
from xlaops._inspect.partitioner import process as partitioner_process
from xlaops._jax.self_test import UnsupportedJaxError

ROWS = array(LINE, (1024, 128), "r")


@pytest.fixture
def children(monkeypatch):
    """The processes that the test starts, none of which may outlive it."""
    started, start = [], subprocess.Popen

    def noted(*args, **kwargs):
        started.append(start(*args, **kwargs))
        return started[-1]

    monkeypatch.setattr(subprocess, "Popen", noted)
    yield started
    assert started and all(each.returncode is not None for each in started)


@pytest.fixture
def changed(monkeypatch, tmp_path):
    """Has the child run with one piece of its source replaced, as if JAX had changed."""

    def change(old, new):
        source = Path(partitioner_process.__file__).read_text()
        assert old in source
        (tmp_path / "changed_process.py").write_text(source.replace(old, new))
        monkeypatch.syspath_prepend(tmp_path)
        monkeypatch.delitem(sys.modules, "changed_process", raising=False)
        monkeypatch.setattr(partitioner, "process", importlib.import_module("changed_process"))

    return change


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"shardy-xla"', '"renamed"'),
        ('"spmd-partitioning"', '"renamed"'),
        ('"cse"', '"renamed"'),
        ('"while-loop-trip-count-annotator"', '"renamed"'),
        ('"HLO passes after scheduling"', '"renamed"'),
        ("xla.PipelineStage", "xla.Gone"),
    ],
)
def test_a_jax_whose_passes_have_changed_gets_an_error(changed, children, old, new):
    changed(old, new)
    with pytest.raises(UnsupportedJaxError, match=f"with jax {jax.__version__}: "):
        tpu.inspect(jnp.sum, ROWS)


def test_a_refusal_or_an_abort_costs_one_program(children):
    with partitioner.Partitioner() as child:
        child.submit(known_module.REQUEST._replace(bytecode=b"no module", needs_walk=False))
        with pytest.raises(partitioner.PartitionError, match="XLA cannot partition"):
            child.result(4)
        children[0].send_signal(signal.SIGABRT)
        with pytest.raises(partitioner.PartitionError, match=r"ended \(Abort"):
            inspection.inspect(jnp.sum, [ROWS], partitioner=child)
        report = inspection.inspect(jnp.sum, [ROWS], partitioner=child)
    assert [each.kind for each in report.collectives] == ["all-reduce"] and len(children) == 2


def test_ctrl_c_ends_the_wait_and_the_child(changed, children):
    changed("    _kept.clear()\n", "    __import__('time').sleep(600)\n")
    timer = threading.Timer(0.5, signal.pthread_kill, [threading.get_ident(), signal.SIGINT])
    program = jax.jit(jnp.sum).lower(ROWS)
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt), partitioner.Partitioner() as child:
            timer.start()
            inspection.inspect(program, [], partitioner=child)
    finally:
        signal.signal(signal.SIGINT, handler)
    assert children[0].returncode == -signal.SIGKILL and jnp.ones(3).sum() == 3


def test_a_failure_in_tracing_is_the_users_own_and_ends_the_child(children):
    with pytest.raises(ZeroDivisionError):
        tpu.inspect(lambda x: 1 / 0, ROWS)


def test_settings_for_the_real_job_do_not_reach_the_child(monkeypatch):
    monkeypatch.setenv("XLA_FLAGS", "--xla_tpu_flag_that_a_cpu_aborts_on=true")
    monkeypatch.setenv("JAX_PLATFORMS", "none_such")
    assert tpu.inspect(jnp.sum, ROWS).fits
