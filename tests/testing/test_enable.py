import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from helpers import ROOT
from testing.exchanges import CAPACITY, Exchange, gradient_of, on_grid
from xlaops._jax.versions import HAS_OLD_RAGGED_RULES

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
PLUGIN = PROJECT["entry-points"]["pytest11"]["xlaops"]
LAYER = """
import jax, numpy as np, pytest
from jax import lax

def test_exchanges():
    assert jax.device_count() == {devices}
    def body(x, landing):
        ones = np.ones({devices}, "int32")
        vectors = np.arange({devices}), ones, ones * landing, ones
        return lax.ragged_all_to_all(x, lax.empty(x.shape, x.dtype), *vectors, axis_name="i")
    run, x = jax.pmap(body, "i"), np.eye({devices}, k=1)
    assert (np.asarray(run(x, np.arange({devices}))) == x.T).all()
    with pytest.raises(Exception, match="overlap"):
        run(x, np.zeros({devices}, int)).block_until_ready()
"""


def run_pytest(folder, *arguments, status=0):
    environment = {**os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "XLA_FLAGS": ""}
    command = [sys.executable, "-m", "pytest", "-q", "-p", PLUGIN, "-p", "no:cacheprovider"]
    done = subprocess.run(
        [*command, *arguments],
        cwd=folder,
        env=environment,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == status, done.stdout[-6000:] + done.stderr[-2000:]
    return done.stdout + done.stderr


def test_all_that_enable_turns_on():
    run_pytest(ROOT, "-p", "xdist.plugin", str(Path(__file__).with_name("while_enabled.py")))


@pytest.mark.parametrize(
    ("flags", "devices"),
    [(["--xlaops"], 8), (["--xlaops-devices", "3", "-p", "xdist.plugin", "-n", "1"], 3)],
)
def test_the_flag_gives_devices_and_a_closing_line(tmp_path, flags, devices):
    (tmp_path / "test_layer.py").write_text(LAYER.format(devices=devices))
    assert "xlaops: 2 ragged exchanges checked, 1 refused\n" in run_pytest(tmp_path, *flags)


UNREAD = """
import os
os.environ.setdefault("JAX_NUM_CPU_DEVICES", "4")
from xlaops import testing
import jax, numpy as np, pytest, unittest

def body(x, landing):
    ones = np.ones(len(x), "int32")
    vectors = np.arange(len(x)), ones, ones * landing, ones
    return jax.lax.ragged_all_to_all(x, x, *vectors, axis_name="i")

def bad(count=4, run=jax.pmap(body, "i")):
    return run(np.eye(count), np.ones(count, int))

def test_own_count():
    assert jax.device_count() == 4

def test_dropped():
    assert bad().shape == (4, 4)

def test_caught():
    first, last = bad(), bad()
    try:
        np.asarray(last)
    except Exception:
        pass

@pytest.mark.parametrize("again", range(2))
def test_caught_on_one_device(again):
    jax.pmap(body, "i")(np.eye(1), np.zeros(1, int))
    with pytest.raises(Exception, match="writes_in_bounds"):
        bad(1).block_until_ready()

def test_caught_once():
    with pytest.raises(Exception, match="overlap"):
        bad().block_until_ready()
    bad()

def test_fails_anyway():
    bad()
    assert False

def test_skips_too_late():
    bad()
    pytest.skip()

def test_innocent():
    jax.effects_barrier()

@pytest.mark.parametrize("reason", ["needs a TPU", "tpu_only", "no OUTPUT or output"])
def test_skipped(reason):
    pytest.skip(reason)
"""


def test_a_refusal_fails_the_test_that_made_it_and_did_not_catch_it(tmp_path):
    (tmp_path / "test_it.py").write_text(UNREAD)
    said = run_pytest(tmp_path, "--xlaops", "-rfE", status=1)
    failed = re.findall(r"^(?:FAILED|ERROR) test_it.py::(\w+)", said, re.MULTILINE)
    assert failed == [
        "test_dropped",
        "test_caught_once",
        "test_fails_anyway",
        "test_skips_too_late",
    ], said
    assert re.search(r"never read its result:\n.*test_it.py:10: .*writes_disjoint", said)
    assert "refused; 2 tests skipped for want of a TPU" in said


@pytest.mark.parametrize(
    ("asks", "devices"),
    [("", 8), ("os.environ['XLA_FLAGS'] = '--xla_force_host_platform_device_count=3'", 3)],
)
def test_a_conftest_may_start_jax(tmp_path, asks, devices):
    (tmp_path / "conftest.py").write_text(f"import jax, os\n{asks}\njax.devices()")
    (tmp_path / "test_it.py").write_text(
        f"import jax\ndef test(): assert jax.device_count() == {devices}"
    )
    run_pytest(tmp_path, "--xlaops")


def test_too_late_for_more_devices_is_said(tmp_path):
    (tmp_path / "early.py").write_text("import jax\njax.devices()")
    said = run_pytest(tmp_path, "-p", "early", "--xlaops", status=4)
    assert "--xlaops needs 8 devices, but JAX has started with 1" in said


def test_without_the_flag_the_plugin_loads_no_jax(tmp_path):
    source = (
        f"import sys\ndef test(): assert {PLUGIN!r} in sys.modules and 'jax' not in sys.modules"
    )
    (tmp_path / "test_plain.py").write_text(source)
    assert "xlaops:" not in run_pytest(tmp_path)


def test_a_bad_count_of_devices_is_refused(tmp_path):
    assert "must be from 1 to 1024, got '0'" in run_pytest(tmp_path, "--xlaops-devices=0", status=4)


# Plain JAX, in this process. When one of these passes, its workaround can go.
in_old_jax = pytest.mark.xfail(HAS_OLD_RAGGED_RULES, reason="mended in JAX 0.12.2", strict=True)


@pytest.mark.xfail(reason="XLA has no kernel for CPU", strict=True)
def test_plain_lax_runs_on_cpu():
    exchange = Exchange()
    arrays = exchange.operand, exchange.output
    got = jax.jit(on_grid(exchange.on_one_device))(*arrays, *exchange.flat_vectors())
    np.testing.assert_array_equal(got, exchange.expected(*arrays))


def traced_gradient(exchange):
    run, vectors = on_grid(exchange.on_one_device, False), exchange.flat_vectors()
    gradient = gradient_of(lambda operand, output: run(operand, output, *vectors))
    return str(gradient.trace(exchange.operand, exchange.output).jaxpr)


@in_old_jax
def test_plain_lax_types_its_result_as_varying():
    exchange = Exchange()

    def body(operand, *vectors):
        result = exchange.on_one_device(operand, jnp.zeros((CAPACITY, 2)), *vectors)
        assert (
            jax.typeof(result).manual_axis_type.varying
            == jax.typeof(lax.neg(operand)).manual_axis_type.varying
        )
        return result

    jax.eval_shape(on_grid(body), exchange.operand, *exchange.flat_vectors())


@in_old_jax
def test_plain_lax_keeps_the_groups_in_its_gradient():
    exchange = Exchange(("d", "e"), [[3, 0], [1, 2]], ((3, 0), (1, 2)))
    assert "axis_index_groups=None" not in traced_gradient(exchange)


@in_old_jax
def test_plain_lax_adds_up_the_starts_of_slices_that_land_together():
    assert "= scatter[" not in traced_gradient(Exchange())
