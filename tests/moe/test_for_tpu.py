"""What is handed to the TPU compiler, and with libtpu, what it makes of that."""

import functools
import re
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from benches.experts import WIRES, kept
from benches.models import expert_layers as experts
from jax import lax
from jax.sharding import AbstractDevice, AbstractMesh, Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

import xlaops
from helpers import assert_same_bits, needs_libtpu, random_bits
from xlaops._ops.workarounds import tpu

V5E, V6E = "TPU v5 lite", "TPU v6 lite"


def lowered(function, *structs):
    return function.trace(*structs).lower(lowering_platforms=("tpu",)).as_text()


def abstract_mesh(kind, size):
    return AbstractMesh((size,), (experts.AXIS,), abstract_device=AbstractDevice(kind, 1, "tpu"))


def exchanged_types(text):
    return re.findall(r"@ragged_all_to_all.*-> tensor<(\w+)>", text)


@pytest.mark.parametrize("wire", WIRES)
def test_a_training_step_has_four_exchanges_no_loop_and_no_scatter_of_rows(wire):
    layer, structs = experts.at_real_size(experts.with_xlaops, abstract_mesh(V5E, 16), wire)
    text = lowered(experts.training_step(layer), *structs)
    there, back = "65536x7168xbf16", "32768x7168xbf16"
    first = there if wire == "bfloat16" else "65536x7171xf8E4M3FN"
    assert exchanged_types(text) == [first, back, there, back]
    assert "stablehlo.while" not in text and text.count('"chlo.ragged_dot"') == 6
    assert "stablehlo.scatter" in text and "update_window_dims" not in text


@pytest.mark.parametrize("wire", WIRES)
def test_no_more_is_kept_for_the_backward_pass_than_by_hand(wire):
    ours, theirs = (
        experts.kept_for_backward(f, wire) for f in (experts.with_xlaops, experts.by_hand)
    )
    assert ours <= 1.001 * theirs


def test_deduplicated_it_has_four_smaller_exchanges_of_rows_and_three_of_packed_numbers():
    once = functools.partial(experts.with_xlaops, deduplicate=True)
    layer, structs = experts.at_real_size(once, abstract_mesh(V5E, 4), "float8_e4m3fn")
    step = experts.training_step(layer)
    text, rows = lowered(step, *structs), "16384x7168xbf16"
    forward = ["576x128xi32", "16384x7171xf8E4M3FN", "576x128xf32", rows]
    assert exchanged_types(text) == [*forward, rows, "320x128xf32", rows]
    assert "stablehlo.while" not in text and "update_window_dims" not in text
    assert not xlaops.check(step, *structs)


def test_deduplicated_it_keeps_the_experts_rows_in_place_of_those_that_came_home():
    tokens, width, _, k, _ = experts.DEEPSEEK
    assert kept(deduplicate=True) - kept() == pytest.approx(tokens * k * width * 2, rel=0.01)


def exchange_text(mesh, dtype="float32", op=xlaops.ragged_all_to_all, transform=lambda f: f):
    axes = mesh.axis_names
    run = jax.shard_map(
        functools.partial(op, axis_name=axes[-1]), mesh=mesh, in_specs=P(axes), out_specs=P(axes)
    )
    struct = functools.partial(jax.ShapeDtypeStruct, sharding=NamedSharding(mesh, P(axes)))
    tensors = [struct((mesh.size * 8, 128), dtype)] * 2
    vectors = [struct((mesh.size * mesh.axis_sizes[-1],), "int32")] * 4
    return lowered(jax.jit(transform(run)), *tensors, *vectors)


def test_with_the_promise_a_gradient_is_no_more_than_jaxs():
    def counts(op):
        gradient = lambda f: jax.grad(lambda *xs: (f(*xs) ** 2).sum())  # noqa: E731
        text = exchange_text(abstract_mesh(V6E, 4), op=op, transform=gradient)
        return (
            len(exchanged_types(text)),
            text.count("stablehlo.while"),
            "update_window_dims" in text,
        )

    promised = functools.partial(xlaops.ragged_all_to_all, disjoint=True)
    assert counts(promised) == counts(lax.ragged_all_to_all) == (2, 0, False)
    assert counts(xlaops.ragged_all_to_all) == (2, 1, True)


@pytest.mark.parametrize(
    ("kind", "slices", "chips", "shape", "axis_name", "groups", "expected"),
    [
        (V5E, 1, 16, (1, 16), "b", None, True),
        (V5E, 1, 32, (8, 4), "b", None, False),
        (V5E, 1, 32, (1, 4), "b", None, False),
        (V6E, 1, 32, (1, 32), "b", None, True),
        (V5E, 2, 16, (2, 16), "b", None, True),
        (V5E, 2, 32, (2, 32), "b", None, False),
        (V5E, 2, 16, (2, 16), "a", None, False),
        (V6E, 2, 2, (2, 2), ("a", "b"), ((1, 0), (2, 3)), True),
        (V6E, 2, 2, (2, 2), ("b", "a"), ((1, 0), (2, 3)), False),
    ],
)
def test_xlas_op_is_for_groups_within_a_slice_that_has_all_routes(
    kind, slices, chips, shape, axis_name, groups, expected
):
    client = SimpleNamespace(devices=lambda: devices)
    devices = [
        SimpleNamespace(device_kind=kind, client=client, slice_index=number // chips)
        for number in range(slices * chips)
    ]
    mesh = SimpleNamespace(
        devices=np.reshape(devices[: np.prod(shape)], shape), axis_names=("a", "b")
    )
    groups = groups or (tuple(range(shape[axis_name == "b"])),)
    assert tpu.has_direct_routes(mesh, groups, axis_name) == expected


def test_the_choice_is_made_from_the_devices_that_the_program_is_lowered_for(monkeypatch):
    monkeypatch.setattr(tpu, "slice_of", lambda device: device.id // 4)
    devices = np.reshape(jax.devices(), (2, 4))
    meshes = [Mesh(devices, ("a", "b")), Mesh(devices.T.reshape(2, 4), ("a", "b"))]
    meshes += [abstract_mesh(V5E, 16), abstract_mesh(V5E, 32)]
    assert [len(exchanged_types(exchange_text(mesh))) for mesh in meshes] == [1, 0, 1, 0]


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize(
    ("dtype", "half"), [("int64", "ui32"), ("uint64", "ui32"), ("complex64", "f32")]
)
def test_wide_elements_travel_as_two_halves(dtype, half):
    assert exchanged_types(exchange_text(abstract_mesh(V6E, 4), dtype)) == [f"8x2x128x{half}"]
    x = -random_bits((3, 2), dtype)
    assert_same_bits(jax.jit(lambda x: tpu.in_halves(jnp.flipud, x))(x), x[::-1])


@needs_libtpu
@pytest.mark.xdist_group("libtpu")
def test_the_compiler_needs_no_more_memory_than_by_hand():
    layers = experts.with_xlaops, experts.by_hand
    (ours, count), (theirs, _) = (
        experts.compiled_for_tpu(f, "v5e:2x2", "bfloat16") for f in layers
    )
    assert ours <= 1.02 * theirs and count == 4
