"""What is recorded of a script and found in it. The script runs in this process, to be quick."""

import json
import pickle
import textwrap
from dataclasses import replace

import numpy as np
import pytest

from xlaops._check import scripts as checking
from xlaops._check.rules import hosts_pass_different_data, unmatched_launch
from xlaops._fake_devices import libraries, patches
from xlaops._fake_devices.unallocated import NoValueError
from xlaops._inspect import whole_job
from xlaops._program import topologies
from xlaops._program.scripts import recording
from xlaops._program.scripts.exchange import Request

GIB = 1 << 30
START = """\
import jax, jax.numpy as jnp, numpy as np
from jax import P, lax
from jax.experimental import multihost_utils
mesh = jax.make_mesh((jax.device_count(),), ("data",), (jax.sharding.AxisType.Auto,))
rows = jax.NamedSharding(mesh, P("data"))
made = lambda *shape: jnp.ones(shape, device=rows)
loss = lambda w, x: jnp.tanh(x @ w).mean()
def train_step(w, x): return w - jax.grad(loss)(w, x)
step, w, x = jax.jit(train_step, donate_argnums=0), made(1024, 1024), made(8192, 1024)
"""
FIRST = START.count("\n") + 1


class Stop(BaseException):
    pass


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(text, analysis=checking.checked, *, call=None, process=0):
        """Returns the analysis at the step, or why there was none."""

        def at_step(failure):
            raise Stop(failure or recorded.analysed(analysis))

        topology = replace(topologies.parse("v5e:4x4", op="test"), process=process)
        recorded = recording.Recording(Request(topology, "", call), at_step)
        (path := tmp_path / "train.py").write_text(source := START + textwrap.dedent(text).lstrip())
        variables = {}
        try:
            with libraries.patched(), patches.for_script(topology.devices, recorded):
                exec(compile(source, str(path), "exec"), variables)
        except Stop as stop:
            return stop.args[0]
        except Exception as error:
            recorded.annotate(error)
            raise
        finally:
            for value in variables.values():
                if hasattr(value, "allocation"):
                    value.delete()
            variables.clear()
        return recorded.without_step()

    return run


def found(findings):
    return [(finding.rule, finding.source.line - FIRST) for finding in findings]


def test_the_whole_job_must_fit(run):
    report = run(
        """
        frozen = {"table": made(32768, 32768)}
        dropped = made(65536, 65536).astype("bfloat16").shape
        jnp.zeros((5, 32768, 32768))
        jax.device_put(made(131072, 65536), jax.NamedSharding(mesh, P()))
        jax.jit(lambda unused: jnp.zeros((3, 32768, 32768)))(made(131072, 262144))
        print(float(jnp.linalg.norm(frozen["table"])))
        step(w, x)
        """,
        whole_job.report,
    )
    assert report.fits is False and report.memory.total < GIB
    assert [x for x in found(report.findings) if x[0] == "earlier_call_does_not_fit"] == [
        ("earlier_call_does_not_fit", line) for line in (2, 4, 3)
    ]
    assert (report.memory.kept, report.buffers[0].source) == (GIB // 4, "frozen['table']")
    assert max(moment.bytes for moment in report.timeline) == report.memory.total
    assert (report.step.name, report.step.source.line) == ("train_step", FIRST + 6)
    assert "placeholder" in report.unseen[0].message and report.unseen[0].source.line == FIRST + 5


def test_arrays_beside_the_step_may_tip_it_over(run):
    script = """
        w, x = made(32768, 32768), made(65536, 32768)
        frozen = [made(32768, 32768) for _ in range(56)]
        step(w, x)
    """
    report = run(script, whole_job.report)
    assert report.step.fits_before and report.memory.kept == 14 * GIB and report.fits is False
    assert "frozen[" in next(x.message for x in report.findings if x.rule == "does_not_fit")


def test_a_linear_solve_is_no_backward_pass_and_a_compiled_step_is(run):
    checked = run("""
        jax.jit(lambda a: jnp.linalg.inv(a))(made(16, 16))
        step.lower(w, x).compile()(w, x)
    """)
    assert checked.step == "train_step"


def test_the_calls_are_listed_if_there_is_no_step(run, monkeypatch):
    monkeypatch.setattr(recording, "MAX_REPEATS", 5)
    serve = "def decode(x): return x + 1\nwhile True: x = jax.jit(decode)(x)"
    assert "kept repeating decode" in run(serve)
    assert run(serve, call="decode").step == "decode"
    twice = "decode = jax.jit(jnp.tanh); decode(x); decode(x); decode(w)"
    assert run(twice, lambda r: r.step.call.operands[0].shape, call="tanh:2") == (1024, 1024)
    listed = run("jax.jit(train_step)(w, x)", call="typo")
    assert "named 'typo'" in listed and f"train_step, at train.py:{FIRST}, 1 time" in listed


def test_state_that_a_wrapper_flattens_has_its_own_names(run):
    pytest.importorskip("flax.nnx", exc_type=(ImportError, AttributeError))
    names = run(
        """
        from flax import nnx
        model = nnx.Linear(1024, 1024, use_bias=False, rngs=nnx.Rngs(0))
        nnx.jit(nnx.grad(lambda model, x: model(x).sum()))(model, x)
        """,
        lambda recorded: [name for name, _ in recorded.traced_step.inputs],
    )
    assert names[0].endswith("kernel") and names[1] == "x"


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("jax.device_put(batch, rows)", "batch['tokens']"),
        ("jax.jit(lambda b: b, in_shardings=rows)(batch)", "b['tokens']"),
        ("jax.jit(lambda: {'m': jnp.ones((100, 8))}, out_shardings=rows)()", "['m']"),
    ],
)
def test_a_shape_that_does_not_divide_is_named(run, line, name):
    import jax

    before = jax.config.jax_traceback_filtering
    jax.config.update("jax_traceback_filtering", "off")
    with pytest.raises(ValueError) as raised:
        run(f"batch = {{'tokens': np.ones((100, 8))}}\n{line}")
    jax.config.update("jax_traceback_filtering", before)
    (note,) = raised.value.__notes__
    assert f"{name} has the shape (100, 8), and its dimension 0" in note and "'data' (16)" in note


def test_what_fails_only_on_several_hosts(run):
    closes = "frozen = made(1024, 1024)\njax.jit(lambda w: train_step(w, x=frozen))(w)"
    assert [rule for rule, _ in found(run(closes).findings)] == ["closed_over_global_array"]
    assert not run(closes.replace("made(1024, 1024)", "jnp.ones((1024, 1024))")).findings
    with pytest.raises(ValueError, match="make_array_from_process_local_data"):
        run("jax.jit(train_step, in_shardings=rows)(w, np.ones((64, 1024), 'f'))")


@pytest.mark.parametrize(
    ("only_first", "hangs"),
    [
        ("print(jnp.linalg.norm(w))", True),
        ("multihost_utils.sync_global_devices('saved')", True),
        ("jax.device_put(np.ones(16), rows)", True),
        ("print(norm, norm * 2, jnp.ones(3).sum(), (w * 2).shape)", False),
    ],
)
def test_a_launch_that_only_one_process_makes(run, only_first, hangs):
    text = f"norm = jnp.abs(w).max()\nif jax.process_index() == 0:\n    {only_first}\nstep(w, x)"
    first, last = run(text), run(text, checking.launches_of, process=3)
    assert first.other_process == 3
    assert (
        found(unmatched_launch.find(first.launches, last, 3)) == [("unmatched_launch", 2)] * hangs
    )


@pytest.mark.parametrize(
    ("seed", "differs"), [("jax.process_index()", True), ("jax.process_index() * 0", False)]
)
def test_hosts_that_put_their_own_data_on_the_global_mesh(run, seed, differs):
    text = f"jax.device_put(np.random.default_rng({seed}).random(16), rows)\nstep(w, x)"
    first, last = run(text), run(text, checking.launches_of, process=3)
    assert len(list(hosts_pass_different_data.find(first.launches, last, 3))) == differs


def test_processes_may_meet_through_the_distributed_client(run):
    checked = run("""
        client = multihost_utils.distributed.global_state.client
        client.key_value_set("round 0/0", "ready")
        client.wait_at_barrier("round 0", 1000)
        assert [client.blocking_key_value_get(f"round 0/{k}", 1) for k in range(4)] == ["ready"] * 4
        step(w, x)
    """)
    assert "copies of this host's" in checked.notes[0][0]


@pytest.mark.parametrize(
    "save", ["np.save('old.npy', w)", "with open('old.npy', 'wb') as f: pickle.dump(w, f)"]
)
def test_a_failed_save_leaves_the_old_file(run, tmp_path, save):
    (old := tmp_path / "old.npy").write_bytes(b"weights" * 100)
    with pytest.raises(NoValueError):
        run(f"import pickle\nw = jax.device_put(w, jax.NamedSharding(mesh, P()))\n{save}")
    assert old.read_bytes() == b"weights" * 100
    run("import pickle\nwith open('old.npy', 'wb') as f: pickle.dump(3, f)")
    assert old.read_bytes() == pickle.dumps(3)


def test_orbax_reads_metadata_and_writes_nothing(run, tmp_path):
    ocp = pytest.importorskip("orbax.checkpoint")
    import jax

    state = {"w": jax.numpy.ones((16, 16)), "step": jax.numpy.int32(7), "host": np.ones((16, 16))}
    ocp.Checkpointer(ocp.PyTreeCheckpointHandler(use_ocdbt=False)).save(tmp_path / "saved", state)
    for name in ("w", "host"):
        # The arrays now claim hundreds of GiB, and have no data.
        path = tmp_path / "saved" / name / ".zarray"
        path.write_text(json.dumps(json.loads(path.read_text()) | {"shape": [1 << 18] * 2}))
        (path.parent / "0.0").unlink()
    files = sorted(tmp_path.glob("saved/**/*"))
    checked = run("""
        import os, orbax.checkpoint as ocp
        huge = jax.ShapeDtypeStruct((1 << 18,) * 2, "bfloat16", sharding=rows)
        counter = jax.ShapeDtypeStruct((), "int32", sharding=rows.update(spec=P()))
        target = {"w": huge, "step": counter, "host": np.ones((), "f")}
        checkpointer = ocp.StandardCheckpointer()
        state = checkpointer.restore(os.path.abspath("saved"), target)
        assert (state["w"].sharding, state["w"].dtype, int(state["step"])) == (rows, "bfloat16", 7)
        assert jax.device_put(state["host"].T, rows).shape == huge.shape
        in_use = lambda: jax.devices()[0].memory_stats()["bytes_in_use"]
        before, whole = in_use(), jnp.asarray(state["host"])
        assert in_use() - before == whole.nbytes
        checkpointer.save(os.path.abspath("saved"), state, force=True)
        step(w, x)
    """)
    assert sorted(tmp_path.glob("saved/**/*")) == files
    assert [(message, line.line - FIRST) for message, line in checked.notes] == [
        ("the saving of a checkpoint, which was skipped", 11)
    ]
