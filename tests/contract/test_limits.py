"""Huge input is refused at once, many threads get right answers, and nothing leaks."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import references
import xlaops
from cases import t
from every_op import typical_call
from helpers import on_linux, refused, run_python
from xlaops import TensorSpec


@on_linux
def test_input_past_a_limit_is_refused_under_a_cap_on_memory_and_time():
    run_python("""
        import resource, numpy as np, xlaops
        from functools import partial
        from process_memory import mapped
        from xlaops import TensorSpec, host, infer

        x, many, text = TensorSpec([2], "float32"), [0] * 10**7, "i" * 10**8
        data, loop, doubling = bytes(10**8), [], [0]
        loop += [loop, loop]
        for _ in range(60):
            doubling = [doubling, doubling]
        huge = np.broadcast_to(0, (2**30, 2**20))
        dot, indices = dict(lhs=x, rhs=x), TensorSpec([1], "int32")
        numbers = range(65536), range(65536, 131072), [0]
        gather = dict(operand=TensorSpec(None, "int8"), start_indices=indices)
        gather.update(dimension_numbers=numbers, indices_are_sorted=False)
        attempts = [
            lambda: TensorSpec(many, "int8"),
            lambda: TensorSpec([1] * 65, "int8"),
            lambda: TensorSpec(range(2**60), "int8"),
            lambda: infer("AllToAllTuple", inputs=many),
            lambda: infer("XlaEinsum", a=x, b=x, equation=text),
            lambda: infer("XlaDot", **dot, dimension_numbers=data),
            lambda: infer("XlaDot", **dot, dimension_numbers=b"\\x08\\x00" * 200_000),
            lambda: infer("XlaDot", **dot, dimension_numbers={"lhs_batch_dimensions": many}),
            lambda: infer("CrossReplicaSum", input=x, num_replicas=2**40),
            lambda: infer("XlaRecv", dtype="int8", tensor_name="", shape=[1] * 65),
            lambda: host.all_gather(huge),
            lambda: infer("XlaGather", **gather, slice_sizes=[1] * 131072),
        ]
        for nested in (loop, doubling):
            attempts += [partial(infer, "XlaSort", input=nested), partial(host.all_gather, nested)]
        for groups in ([many], loop, doubling, huge, [range(2**60)], np.zeros((2**40, 0), int)):
            attempts.append(partial(infer, "CrossReplicaSum", input=x, group_assignment=groups))
        spent = int(sum(resource.getrusage(resource.RUSAGE_SELF)[:2]))
        resource.setrlimit(resource.RLIMIT_CPU, (spent + 5, spent + 5))
        resource.setrlimit(resource.RLIMIT_AS, (mapped() + (64 << 20),) * 2)
        for number, attempt in enumerate(attempts):
            try:
                attempt()
                raise SystemExit(f"attempt {number} was accepted")
            except xlaops.InvalidArgumentError as error:
                assert error.constraint == "limit" and len(str(error)) < 1000, (number, error)
    """)


def test_input_at_the_limits_is_accepted():
    x = TensorSpec([1] * 64, "int8")
    assert xlaops.infer("CrossReplicaSum", input=x, group_assignment=[range(65536)]) == (x,)
    assert len(xlaops.infer("AllToAllTuple", inputs=[x] * 4096)) == 4096


@pytest.mark.parametrize(
    "call",
    [
        dict(op="CrossReplicaSum", input=t("f32[]"), group_assignment=[[2**62] * 300] * 300),
        dict(op="XlaDequantize", **{**typical_call("XlaDequantize"), "mode": "é" * 500}),
        dict(op="XlaSort", input="x" * 10**6),
        dict(op="XlaSort", **{"x" * 10**6: 0}),
        dict(op="XlaReducePrecision", operand=t("f32[]"), exponent_bits=10**5000, mantissa_bits=0),
        dict(
            op="AllToAllTuple", inputs=[TensorSpec([2**60 + k] * 64, "int8") for k in range(4000)]
        ),
    ],
    ids=lambda call: call["op"],
)
def test_a_message_stays_short(call):
    with pytest.raises(xlaops.InvalidArgumentError) as caught:
        xlaops.infer(call.pop("op"), **call)
    assert len(str(caught.value)) < 1100


def test_sizes_that_overflow_or_cannot_be_allocated():
    with refused("overflow"):
        xlaops.pad([1, 2], 0, [2**62], [2**62])
    with refused("overflow"):
        xlaops.pad([[1]], 0, [2**40, 2**40], [0, 0])
    with refused("limit", "is empty"):
        xlaops.sort(np.zeros((2**40, 0), "float32"))
    for size in (2**46, 2**62):
        with pytest.raises(MemoryError, match="XlaPad"):
            xlaops.pad([1], 0, [size], [0])


def test_huge_numbers_that_give_a_small_result():
    assert xlaops.pad([1, 2], 0, [2**62], [1 - 2**62]).tolist() == [0, 0, 0]
    assert xlaops.pad([1, 2], 0, [1 - 2**61], [1], [2**61]).tolist() == [0, 0, 2, 0]
    assert xlaops.reduce_precision([1.5], 2**62, 2**62).tolist() == [1.5]
    assert xlaops.reduce_window([1, 2], 0, lambda a, b: a + b, [2], [2**31 - 1]).tolist() == [3]
    with refused("window_fits_32_bits"):
        xlaops.reduce_window([1, 2], 0, lambda a, b: a + b, [2], [2**62])


def test_many_threads_at_once():
    total = xlaops.replicate(xlaops.cross_replica_sum, 4)

    def work(number):
        x = np.random.default_rng(number).integers(0, 99, (4, 8, 1000 * (1 + number % 9)), "int32")
        for _ in range(5):
            got = xlaops.host.all_to_all(x, split_dimension=0, concat_dimension=number % 2)
            np.testing.assert_array_equal(got, references.all_to_all(x, [range(4)], 0, number % 2))
            assert xlaops.infer("XlaSort", input=TensorSpec([number], "int8"))[0].shape == (number,)
            assert xlaops.pad([number], 0, [number % 3], [0]).tolist() == [0] * (number % 3) + [
                number
            ]
            assert xlaops.reduce([number, 1], 0, [0], lambda a, b: a + b) == number + 1
        assert total(np.full(4, number)).tolist() == [4 * number] * 4

    with ThreadPoolExecutor(16) as pool:
        list(pool.map(work, range(48)))


@on_linux
def test_a_million_calls_leak_nothing():
    growth = run_python("""
        import sys, numpy as np, xlaops
        from process_memory import current

        x, groups, numbers = np.zeros((2, 4), "float32"), [[1, 0]], bytes([8, 1, 16, 1])
        exchange = dict(split_dimension=0, concat_dimension=0, group_assignment=groups)

        def calls(rounds):
            for _ in range(rounds):
                spec = xlaops.TensorSpec((None, 4), "float32")
                xlaops.infer("XlaDot", lhs=spec, rhs=x, dimension_numbers=numbers)[0].shape
                xlaops.host.all_gather(x)
                xlaops.host.all_to_all(x, **exchange)
                try:
                    xlaops.infer("AllGather", input=x, group_assignment=groups, concat_dimension=5)
                except xlaops.InvalidArgumentError:
                    pass

        def counts():
            return [sys.getrefcount(each) for each in (x, x.dtype, groups, xlaops.TensorSpec)]

        calls(1000)
        before, references = current(), counts()
        calls(250_000)
        assert counts() == references
        print(current() - before)
    """)
    assert int(growth) < 1 << 20
