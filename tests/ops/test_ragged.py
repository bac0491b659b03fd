import functools
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import references
import strategies
import xlaops
from cases import ANY, INTEGERS, NUMERIC, Case, t
from cases import GROUPS as TWO_GROUPS
from helpers import assert_same_bits, every_way_to_replicate, refused, sharing_a_device
from xlaops import TensorSpec, host
from xlaops._ops.collectives.ragged_kernels import FEW_SLICES

R = {
    "operand": np.array([[1, 2, 3], [4, 5, 6]], "float32"),
    "output": np.full((2, 4), -1, "float32"),
    "input_offsets": np.array([[0, 2], [0, 1]]),
    "send_sizes": np.array([[2, 1], [1, 2]]),
    "output_offsets": np.array([[0, 0], [2, 1]]),
    "recv_sizes": np.array([[2, 1], [1, 2]]),
}
COTANGENT = np.array([[1, 2, 3, 4], [5, 6, 7, 8]], "float32")


VECTORS = ("input_offsets", "send_sizes", "output_offsets", "recv_sizes")


class RaggedAllToAll(Case):
    example = dict(
        operand=t("f32[8,128]"),
        output=t("f32[16,128]"),
        **dict.fromkeys(VECTORS, t("s32[2]")),
        **TWO_GROUPS,
    )
    hidden = ((dict(output=t("f32[16,?]")), "f32[16,128]"),)
    rare = {"index_vectors_rank": dict.fromkeys(VECTORS, t("s32[2,1]"))}

    def draw(self):
        size, groups = self.groups()
        row, dtype, length = self.shape(0, 2), self.choice(ANY), size * self.randint(1, 2)
        names = ("input_offsets", "send_sizes", "output_offsets", "recv_sizes")
        return dict(
            **{name: TensorSpec([self.size(), *row], dtype) for name in ("operand", "output")},
            **{name: TensorSpec([length], self.choice(INTEGERS)) for name in names},
            **groups,
        )

    def prepared(self, call):
        """Random slices that fit, and do not overlap where they land."""
        sent, room = call["operand"].shape[1], call["output"].shape[1]
        starts, sizes, landings, received = np.zeros((4, *call["send_sizes"].shape), np.int32)
        for group in call["group_assignment"]:
            each = sizes.shape[1] // len(group)
            for there, receiver in enumerate(group):
                free = 0
                for here, k in self.shuffled(
                    [(p, k) for p in range(len(group)) for k in range(each)]
                ):
                    at = group[here], there * each + k
                    sizes[at] = size = self.randint(
                        0, min(sent, room - free, 1 + room // len(group))
                    )
                    starts[at], landings[at] = self.randint(0, sent - size), free
                    received[receiver, here * each + k] = size
                    free += size
        return call | dict(zip(VECTORS, (starts, sizes, landings, received), strict=True))

    def reference(self, operand, output, recv_sizes, group_assignment, num_replicas, **vectors):
        return references.ragged_all_to_all(operand, output, **vectors, groups=group_assignment)


class RaggedDot(Case):
    example = dict(lhs=t("f32[6,4]"), rhs=t("f32[3,4,5]"), group_sizes=t("s32[3]"))
    hidden = ((dict(lhs=t("f32[6,?]"), rhs=t("f32[?,4,5]")), "f32[6,5]"),)
    rare = {
        "precision_count": dict(precision_config={"operand_precision": [0, 0, 0]}),
        "no_algorithm": dict(precision_config={"algorithm": "ALG_DOT_F32_F32_F32"}),
    }

    def draw(self):
        (m, g, k, n), dtype, result = (self.size() for _ in range(4)), self.choice(NUMERIC), {}
        weights = dtype
        if self.random() < 0.3:
            dtype, wider = self.choice([("int8", "int32"), ("bfloat16", "float32")])
            weights, result = self.choice([dtype, "int8"]), dict(preferred_element_type=wider)
        return dict(
            lhs=TensorSpec([m, k], dtype),
            rhs=TensorSpec([g, k, n], weights),
            group_sizes=TensorSpec([g], self.choice(INTEGERS)),
            precision_config=self.precision(),
            **result,
        )

    def prepared(self, call):
        """Sizes that may be negative, and may add up to fewer rows than there are, or to more."""
        sizes = call["group_sizes"]
        drawn = self.ints(len(sizes), -1, 2 * len(call["lhs"]) // max(len(sizes), 1) + 1)
        return call | dict(group_sizes=np.array(drawn, int).astype(sizes.dtype))

    def reference(self, lhs, rhs, group_sizes, **_):
        result, start = np.zeros((len(lhs), rhs.shape[2]), lhs.dtype), 0
        for matrix, size in zip(rhs, group_sizes.tolist(), strict=True):
            rows = slice(start, start + max(size, 0))
            result[rows], start = lhs[rows] @ matrix, rows.stop
        return result


def changed(**arrays):
    return [np.array(arrays.get(name, value), value.dtype) for name, value in R.items()]


def gradients(run, operand, output, *vectors, cotangent=COTANGENT):
    result, pull_back = jax.vjp(lambda *data: run(*data, *vectors), operand, output)
    return [x.tolist() for x in (result, *pull_back(cotangent))]


@every_way_to_replicate
def test_values_and_gradients(replicate):
    assert gradients(replicate(xlaops.ragged_all_to_all, 2), *changed()) == [
        [[1, 2, 4, -1], [3, 5, 6, -1]],
        [[1, 2, 5], [3, 6, 7]],
        [[0, 0, 0, 4], [0, 0, 0, 8]],
    ]


@every_way_to_replicate
def test_an_output_made_inside_the_replica(replicate):
    def fresh(operand, _, *vectors):
        return xlaops.ragged_all_to_all(operand, jnp.zeros(4), *vectors)

    assert gradients(replicate(fresh, 2), *changed())[1] == [[1, 2, 5], [3, 6, 7]]


@every_way_to_replicate
def test_an_empty_slice_leaves_the_gradient_alone(replicate):
    arrays = changed(
        input_offsets=[[0, 0], [0, 2]],
        send_sizes=[[0, 3], [2, 1]],
        output_offsets=[[0, 0], [0, 3]],
        recv_sizes=[[0, 2], [3, 1]],
    )
    assert gradients(replicate(xlaops.ragged_all_to_all, 2), *arrays)[2] == [[0, 0, 3, 4], [0] * 4]


@every_way_to_replicate
def test_rows_that_are_sent_twice_add_up_their_gradients(replicate):
    twos = np.full((2, 2), 2)
    arrays = changed(
        input_offsets=0 * twos, send_sizes=twos, output_offsets=[[0, 0], [2, 2]], recv_sizes=twos
    )
    assert gradients(replicate(xlaops.ragged_all_to_all, 2), *arrays)[1] == [[6, 8, 0], [10, 12, 0]]


def random_exchange(groups, per_member, seed, rows=5):
    """Valid offsets, with reads that overlap and writes in any order and with gaps."""
    random = np.random.default_rng(seed)
    replicas, slices = np.size(groups), len(groups[0]) * per_member
    exchange = functools.partial(references.all_to_all, groups=groups, split=0, concat=0)
    send_sizes = random.integers(0, 4, (replicas, slices))
    recv_sizes = exchange(send_sizes)
    order = random.permutation(slices)
    landings = np.empty_like(recv_sizes)
    landings[:, order] = np.cumsum(recv_sizes[:, order] + random.integers(0, 2, slices), 1)
    landings -= recv_sizes
    operand, output = (
        random.integers(1, 99, (replicas, n, 2)).astype("f4") for n in (rows, 4 * slices)
    )
    return (
        operand,
        output,
        random.integers(0, rows - send_sizes + 1),
        send_sizes,
        exchange(landings),
        recv_sizes,
    )


@settings(max_examples=15)
@given(strategies.groups(), st.integers(1, 2), st.integers(0, 99), st.booleans())
def test_random_exchanges_agree_with_numpy(groups, per_member, seed, grad_inside):
    operand, _, *vectors = arrays = random_exchange(groups, per_member, seed)
    expected = references.ragged_all_to_all(*arrays[:5], groups)
    d_operand, d_output = np.zeros_like(operand), expected.copy()
    for source, target in references.ragged_moves(*vectors[:3], groups):
        d_operand[source] += expected[target]
        d_output[target] = 0

    def with_gradients(run, operand, output, *vectors):
        result, pull_back = jax.vjp(lambda *data: run(*data, *vectors), operand, output)
        return result, *pull_back(result)

    op = functools.partial(xlaops.ragged_all_to_all, group_assignment=groups)
    if grad_inside:
        results = xlaops.replicate(functools.partial(with_gradients, op), len(operand))(*arrays)
    else:
        results = with_gradients(xlaops.replicate(op, len(operand)), *arrays)
    for got, wanted in zip(results, (expected, d_operand, d_output), strict=True):
        assert_same_bits(got, wanted)
    assert_same_bits(host.ragged_all_to_all(*arrays, groups), expected)


@pytest.mark.parametrize("per_member", [FEW_SLICES, FEW_SLICES + 1])
def test_slices_that_span_several_rounds(per_member):
    arrays, groups = random_exchange([[0, 1]], per_member, seed=0), [[0, 1]]
    assert arrays[3].reshape(4, -1).sum(1).max() > 1.25 * per_member
    expected = references.ragged_all_to_all(*arrays[:5], groups)
    assert_same_bits(xlaops.replicate(xlaops.ragged_all_to_all, 2)(*arrays), expected)


@every_way_to_replicate
def test_gradients_stay_within_each_group(replicate):
    op = functools.partial(xlaops.ragged_all_to_all, group_assignment=[[0, 1], [2, 3]])
    arrays = [np.concatenate([x, x]) for x in changed()]
    d_operand = gradients(
        replicate(op, 4), *arrays, cotangent=np.concatenate([COTANGENT, -COTANGENT])
    )[1]
    assert d_operand == [[1, 2, 5], [3, 6, 7], [-1, -2, -5], [-3, -6, -7]]


@every_way_to_replicate
def test_vmap_over_data_and_offsets(replicate):
    groups = [[2, 0], [1, 3]]
    batch = [random_exchange(groups, 2, seed) for seed in range(3)]
    op = functools.partial(xlaops.ragged_all_to_all, group_assignment=groups)
    result = replicate(jax.vmap(op), 4)(*(np.stack(each, 1) for each in zip(*batch, strict=True)))
    assert_same_bits(
        result, np.stack([references.ragged_all_to_all(*x[:5], groups) for x in batch], 1)
    )


@pytest.mark.parametrize("replicate", [xlaops.replicate, sharing_a_device])
def test_second_derivatives(replicate):
    operand, *others = random_exchange([[0, 1]], 2, seed=1)
    run = replicate(xlaops.ragged_all_to_all, 2)
    hessian = jax.hessian(lambda x: (run(x, *others) ** 2).sum())(operand).reshape(operand.size, -1)
    reads = np.zeros_like(operand)
    for source, _ in references.ragged_moves(*others[1:4], [[0, 1]]):
        reads[source] += 1
    np.testing.assert_array_equal(hessian, np.diag(2 * reads.ravel()))


@every_way_to_replicate
def test_the_promise_that_no_row_is_sent_twice_changes_no_value(replicate):
    promised = functools.partial(xlaops.ragged_all_to_all, disjoint=True)
    plain = gradients(replicate(xlaops.ragged_all_to_all, 2), *changed())
    assert gradients(replicate(promised, 2), *changed()) == plain


def test_debug_mode_checks_the_promise():
    run = xlaops.replicate(
        functools.partial(xlaops.ragged_all_to_all, disjoint=True), 2, debug=True
    )
    with refused("reads_disjoint", "slices 1 and 0 of replica 1 both send row 1"):
        run(*changed(input_offsets=[[0, 2], [1, 0]]))
    sizes = [[3, 0], [0, 3]]
    inside_another = changed(
        input_offsets=[[0, 1], [1, 0]],
        send_sizes=sizes,
        output_offsets=[[0] * 2] * 2,
        recv_sizes=sizes,
    )
    assert run(*inside_another).tolist() == [[1, 2, 3, -1], [4, 5, 6, -1]]


def test_debug_mode_sees_calls_that_move_nothing_or_whose_result_is_not_used():
    def debugged(fn):
        return xlaops.replicate(fn, 2, debug=True)

    operand, *others = changed()
    with refused("reads_in_bounds", "operand has 0 rows"):
        debugged(xlaops.ragged_all_to_all)(operand[:, :0], *others)
    bad = changed(**BAD_OFFSETS[0][0])
    for kept in (lambda x: None, lambda x: x[:0]):
        with refused("writes_disjoint"):
            debugged(lambda *xs, kept=kept: kept(xlaops.ragged_all_to_all(*xs)))(*bad)
    with refused("writes_disjoint"):
        debugged(xlaops.replicate(xlaops.ragged_all_to_all, 2))(
            *map(np.stack, zip(changed(), bad, strict=True))
        )


BAD_OFFSETS = [
    ({"output_offsets": [[0, 2], [0, 1]]}, "writes_disjoint", "both write row 0 of replica 0"),
    ({"output": [[-1] * 2] * 2}, "writes_in_bounds", "output has 2 rows"),
    ({"output_offsets": [[-1, 0], [2, 1]]}, "writes_in_bounds", "-1"),
    ({"input_offsets": [[0, 3], [0, 1]]}, "reads_in_bounds", "operand has 3 rows"),
    ({"recv_sizes": [[2, 1], [2, 2]]}, "sizes_agree", "recv_sizes[0] of replica 1, is 2"),
    ({"send_sizes": [[-2, 1], [1, 2]]}, "sizes_not_negative", "-2"),
]


@pytest.mark.parametrize(("changes", "constraint", "phrase"), BAD_OFFSETS)
def test_the_host_checks_every_offset_before_it_moves_a_byte(changes, constraint, phrase):
    arrays = changed(**changes)
    with refused(constraint, phrase):
        host.ragged_all_to_all(*arrays, out=arrays[1])
    assert (arrays[1] == -1).all()


@pytest.mark.parametrize("copies", [1, 5])
def test_debug_mode_checks_offsets_at_run_time(copies):
    op = functools.partial(
        xlaops.ragged_all_to_all, group_assignment=np.arange(2 * copies).reshape(-1, 2)
    )
    run = xlaops.replicate(op, 2 * copies, debug=True)
    for changes, constraint, phrase in BAD_OFFSETS:
        with refused(constraint, phrase):
            run(*(np.tile(x, (copies, 1)) for x in changed(**changes)))
    assert run(*(np.tile(x, (copies, 1)) for x in changed()))[0].tolist() == [1, 2, 4, -1]


def test_debug_mode_under_outer_transforms():
    run = xlaops.replicate(xlaops.ragged_all_to_all, 2, debug=True)
    bad = changed(**BAD_OFFSETS[0][0])
    assert gradients(run, *changed())[1] == [[1, 2, 5], [3, 6, 7]]
    with refused("writes_disjoint"):
        gradients(run, *bad)
    with pytest.raises(jax.errors.JaxRuntimeError, match="both write row 0"):
        # JAX keeps a failed callback for each thread, and raises it again at exit.
        ThreadPoolExecutor(1).submit(lambda: jax.jit(run)(*bad).block_until_ready()).result()


@pytest.mark.parametrize(
    "run", [host.ragged_all_to_all, xlaops.replicate(xlaops.ragged_all_to_all, 2)]
)
@pytest.mark.parametrize(
    ("position", "array", "constraint"),
    [
        (1, np.zeros((2, 4), "int32"), "dtype"),
        (1, np.zeros((2, 4, 2), "float32"), "same_rows"),
        (3, np.zeros((2, 4), int), "index_vectors_equal"),
        (3, np.zeros((2, 2), "float32"), "dtype"),
        (3, np.zeros((3, 2), int), "replica_axis"),
    ],
)
def test_arrays_that_do_not_fit_together(run, position, array, constraint):
    arrays = changed()
    arrays[position] = array
    with refused(constraint):
        run(*arrays)


def test_the_host_kernel_in_place_strided_and_at_a_size_that_streams():
    operand, output, *vectors = random_exchange([[0, 2, 1]], 2, seed=3)
    operand, output = (np.tile(x, 20001)[..., 1:] for x in (operand, output))
    expected = references.ragged_all_to_all(operand, output, *vectors[:3], [[0, 2, 1]])
    assert_same_bits(host.ragged_all_to_all(operand, output, *vectors, [[0, 2, 1]]), expected)
    output = output.copy()
    assert host.ragged_all_to_all(operand, output, *vectors, [[0, 2, 1]], out=output) is output
    assert_same_bits(output, expected)
