import functools
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest

import xlaops
from cases import ANY, Case, t
from helpers import assert_same_bits, refused
from xlaops._ops.lowerings import queues


class XlaSend(Case):
    example = dict(tensor=t("f32[2,3]"), tensor_name="sample")
    hidden = ((dict(tensor=t("f32[?,3]")), ""),)

    def draw(self):
        return dict(tensor=self.tensor(), tensor_name=f"channel {self.getrandbits(64)}")


class XlaRecv(Case):
    example = dict(dtype="float32", tensor_name="sample", shape=[2, 3])

    def draw(self):
        return dict(
            dtype=self.choice(ANY),
            tensor_name=f"channel {self.getrandbits(64)}",
            shape=self.shape(),
        )


@pytest.fixture
def name(request):
    return request.node.name


@pytest.mark.parametrize("first", ["sender", "receiver"])
def test_jitted_computations_exchange_tensors_in_order_whichever_starts_first(name, first):
    # Every bit pattern of a bfloat16, NaNs too.
    tensors = np.arange(1 << 16, dtype="uint16").view(jax.numpy.bfloat16).reshape(4, -1)

    @jax.jit
    def sender(*rows):
        for row in rows:
            xlaops.send(row, name)

    @jax.jit
    def receiver():
        return [xlaops.recv("bfloat16", name, tensors.shape[1:]) for _ in tensors]

    tasks = {
        "sender": lambda: sender(*tensors),
        "receiver": lambda: jax.block_until_ready(receiver()),
    }
    with ThreadPoolExecutor(2) as pool:
        futures = {first: pool.submit(tasks.pop(first))}
        time.sleep(1)
        futures |= {role: pool.submit(task) for role, task in tasks.items()}
        assert_same_bits(np.stack(futures["receiver"].result()), tensors)


def test_eager_and_traced_sends_keep_their_order(name):
    buffer = np.array([0], "int32")
    xlaops.send(buffer, name)
    buffer[0] = 1
    jax.jit(lambda x: jax.lax.scan(lambda *xs: (None, xlaops.send(xs[1], name)), None, x))(
        np.array([[1], [2]])
    )
    xlaops.send([3], name)
    assert [int(xlaops.recv("int32", name, [1])[0]) for _ in range(4)] == [0, 1, 2, 3]


def test_a_wrong_type_leaves_the_tensor_queued(name):
    xlaops.send([1.5], name)
    with refused("channel_type", "TensorSpec((1,), float32)", "int32"):
        xlaops.recv("int32", name, [1])
    with pytest.raises(jax.errors.JaxRuntimeError, match="holds TensorSpec"):
        jax.jit(lambda: xlaops.recv("float32", name, [2]))().block_until_ready()
    assert jax.jit(lambda: xlaops.recv("float32", name, [1]))() == 1.5
    xlaops.send([2.5], name)
    assert xlaops.recv("float32", name, [1]) == 2.5


def test_waits_time_out(name, monkeypatch):
    with pytest.raises(TimeoutError, match=name):
        xlaops.recv("int32", name, [], timeout=0.01)
    monkeypatch.setenv("XLAOPS_CHANNEL_TIMEOUT", "0.01")
    with pytest.raises(TimeoutError):
        xlaops.raw_ops.XlaRecv(dtype="int32", tensor_name=name, shape=[])
    with refused("type", "timeout"):
        xlaops.recv("int32", name, [], timeout=-1)


def test_a_full_channel_waits_for_room(name, monkeypatch):
    monkeypatch.setattr(queues, "CAPACITY", 1)
    xlaops.send(1, name)
    with pytest.raises(TimeoutError, match="still holds 1"):
        xlaops.send(2, name, timeout=0.01)
    sender = threading.Thread(target=xlaops.send, args=(3, name))
    sender.start()
    assert [int(xlaops.recv("int32", name, [])) for _ in range(2)] == [1, 3]
    sender.join()


def test_replicas_each_send_and_receive_if_each_has_a_device(name):
    send = functools.partial(xlaops.send, tensor_name=name)
    xlaops.replicate(send, 4)(np.arange(4))
    assert sorted(xlaops.replicate(lambda: xlaops.recv("int32", name, []), 4)().tolist()) == [
        0,
        1,
        2,
        3,
    ]
    with refused("channel_needs_devices"):
        xlaops.replicate(send, 9)(np.arange(9))
