import json

import jax
import jax.numpy as jnp
import pytest

import xlaops
from every_op import COLLECTIVES, OPS, typical_call
from fuzzing.breakage import tensors_of, with_tensors
from helpers import ROOT, needs_libtpu, refused
from xlaops import TensorSpec, _cli, tpu
from xlaops._inspect import hlo
from xlaops._jax import libtpu

# libtpu serves one process at a time.
pytestmark = pytest.mark.xdist_group("libtpu")


@needs_libtpu
@pytest.mark.parametrize(
    ("topology", "replicas"), [("v4:2x2x2", 16), ("v5e:2x4", 8), ("v5p:2x2x2", 8), ("v6e:2x4", 8)]
)
def test_a_grouped_exchange_is_exactly_one_all_to_all(topology, replicas):
    groups = tuple((k + 2, k, k + 3, k + 1) for k in range(0, replicas, 4))

    def exchange(x):
        return xlaops.all_to_all(x, split_dimension=0, concat_dimension=1, group_assignment=groups)

    report = tpu.compile(exchange, TensorSpec((512, 128), "bfloat16"), topology=topology)
    assert report.num_replicas == replicas
    assert [(c.kind, c.groups, c.bytes) for c in report.collectives] == [
        ("all-to-all", groups, 1 << 17)
    ]
    assert report.hlo.count(" all-to-all(") == 1 and "all-gather" not in report.hlo
    assert report.memory.arguments == report.memory.results == 1 << 17 < report.memory.total


@needs_libtpu
@pytest.mark.parametrize("op", OPS)
def test_every_op_compiles(op):
    call = typical_call(op)
    call.pop("num_replicas", None)

    def run(*tensors):
        return getattr(xlaops.raw_ops, op)(**with_tensors(call, tensors))

    report = tpu.compile(run, *tensors_of(call), topology="v5e:2x2")
    assert bool(report.collectives) == (op in COLLECTIVES)
    assert ("is_host_transfer=true" in report.hlo) == (op in ("XlaSend", "XlaRecv"))


@needs_libtpu
def test_the_general_ragged_gradient_compiles():
    def loss(*arrays):
        return xlaops.ragged_all_to_all(*arrays, [[0, 2], [3, 1]]).sum()

    specs = tensors_of(typical_call("RaggedAllToAll"))
    report = tpu.compile(jax.grad(loss), *specs, topology="v5e:2x2")
    ragged = [(c.groups, c.bytes) for c in report.collectives if c.kind == "ragged-all-to-all"]
    assert ragged == [(((0, 2), (3, 1)), 8 * 128 * 4)]


@needs_libtpu
@pytest.mark.parametrize(
    ("topology", "is_ragged"), [("v5e:4x4", True), ("v5e:4x8", False), ("v6e:4x8", True)]
)
def test_slices_on_which_xla_refuses_its_ragged_op_get_a_plain_all_to_all(topology, is_ragged):
    specs = [TensorSpec((64, 128), "float32")] * 2 + [TensorSpec([32], "int32")] * 4
    kinds = {
        c.kind for c in tpu.compile(xlaops.ragged_all_to_all, *specs, topology=topology).collectives
    }
    assert ("ragged-all-to-all" in kinds, "all-to-all" in kinds) == (is_ragged, not is_ragged)


@needs_libtpu
def test_a_program_that_does_not_fit():
    with pytest.raises(MemoryError, match=r"does not fit on a chip of v5e:2x2.*(?i:hbm)"):
        tpu.compile(jnp.sin, TensorSpec((1 << 16, 1 << 17), "float32"), topology="v5e:2x2")


@needs_libtpu
@pytest.mark.parametrize(
    "topology", ["v9:2x2", "v5e:3x5", "v5e", "v5e:0x0", "v4:9999x9999x9999", None]
)
def test_unknown_topologies(topology):
    with refused("topology", "v5e:2x4"):
        tpu.compile(jnp.sin, TensorSpec((), "float32"), topology=topology)


def test_a_spec_must_be_fully_known():
    with refused("shape", "(None,)"):
        tpu.compile(jnp.sin, TensorSpec([None], "float32"), topology="v5e:2x2")


@needs_libtpu
def test_the_command(capsys):
    command = ["tpu", f"{ROOT}/examples/fft_2d.py:fft_2d", "c64[32,128]", "--topology"]
    assert _cli.main([*command, "v5e:2x2"]) == 0
    printed = capsys.readouterr()
    assert (
        "compiling" in printed.err and "1 of 4: [0,1,2,3]" in printed.out and "total" in printed.out
    )
    assert _cli.main([*command, "v5e:2x2", "--json"]) == 0
    assert {c["kind"] for c in json.loads(capsys.readouterr().out)["collectives"]} == {"all-to-all"}
    assert _cli.main([*command, "v9:2x2"]) == 1
    assert "unknown topology" in capsys.readouterr().err


def test_without_libtpu_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setattr(libtpu, "has_libtpu", lambda: False)
    with pytest.raises(ImportError, match="`tpu` extra"):
        tpu.compile(jnp.sin, TensorSpec((), "float32"), topology="v5e:2x2")


@pytest.mark.parametrize(
    ("text", "groups"),
    [
        ("{{0,2},{1,3}}", ((0, 2), (1, 3))),
        ("{}", ((0, 1, 2, 3),)),
        ("[2,2]<=[2,2]T(1,0)", ((0, 2), (1, 3))),
        ("mesh['x'=2,'y'=2] {'x'}", ((0, 2), (1, 3))),
    ],
)
def test_each_way_that_xla_prints_groups(text, groups):
    line = f"  %a = (f32[2]{{0}}, f32[4]{{0}}) all-gather-start(%b), replica_groups={text}"
    assert list(hlo.collectives(line, 4)) == [tpu.Collective("all-gather", groups, "f32[4]", 16)]


def test_an_asynchronous_op_counts_only_its_result():
    line = "%a = ((f32[8]{0:T(128)}, s32[4]), f32[2,3]{1,0:T(8,128)}, u32[]) all-to-all-start(%b)"
    assert [(c.shape, c.bytes) for c in hlo.collectives(line, 2)] == [("f32[2,3]", 24)]
