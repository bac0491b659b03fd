import enum

import jax
import numpy as np
import pytest
from jax import lax

import xlaops
from cases import Case, t
from helpers import assert_same_bits, refused
from xlaops import TensorSpec


class XlaRngBitGenerator(Case):
    example = dict(algorithm=1, initial_state=t("u32[6]"), shape=[2, 3], dtype="int32")
    hidden = ((dict(initial_state=t("u32[*]")), "u32[?] s32[2,3]"),)
    #: How bits are laid out is XLA's choice. The tests below tie them to the algorithms.
    reference = None

    def draw(self):
        algorithm, halves = self.randint(1, 3), self.randint(1, 2)
        words = 2 if algorithm == 2 else self.randint(2, 3)
        state = TensorSpec([words * halves], f"uint{64 // halves}")
        dtype = self.choice(["uint8", "int16", "int32", "uint32", "int64", "uint64"])
        return dict(algorithm=algorithm, initial_state=state, shape=self.shape(), dtype=dtype)


def philox(key, counter):
    """Philox 4x32 with ten rounds, of 32-bit words."""
    for _ in range(10):
        left, right = 0xD2511F53 * counter[0], 0xCD9E8D57 * counter[2]
        words = right >> 32 ^ counter[1] ^ key[0], right, left >> 32 ^ counter[3] ^ key[1], left
        counter = [word % 2**32 for word in words]
        key = (key[0] + 0x9E3779B9) % 2**32, (key[1] + 0xBB67AE85) % 2**32
    return counter


@pytest.mark.parametrize("dtype", ["uint32", "uint64"])
def test_philox_takes_a_key_and_a_whole_counter(dtype, x64):
    halves = np.array([1, 2, 3, 4, 5, 6], "uint32")
    state, bits = xlaops.rng_bit_generator(1, halves.view(dtype), [2, 4], "uint32")
    assert bits.tolist() == [philox([1, 2], [first, 4, 5, 6]) for first in (3, 4)]
    assert np.asarray(state).view("uint32").tolist() == [1, 2, 5, 4, 5, 6]


@pytest.mark.parametrize(("number", "name"), [(1, "PHILOX"), (2, "THREE_FRY"), (3, "DEFAULT")])
def test_tensorflows_numbers_name_xlas_algorithms(number, name):
    state = np.arange(4, dtype="uint32")
    in_lax = lax.RandomAlgorithm[f"RNG_{name}"]
    in_tensorflow = enum.Enum("Algorithm", "PHILOX THREEFRY AUTO_SELECT")(number)
    expected = lax.rng_bit_generator(state, (5,), "uint32", in_lax)
    for algorithm in (number, in_lax, in_tensorflow, in_tensorflow.name.lower()):
        jax.tree.map(assert_same_bits, xlaops.rng_bit_generator(algorithm, state, [5]), expected)
    with refused("type", "PHILOX", "filox"):
        xlaops.rng_bit_generator("filox", state, [5])


def test_a_narrowed_state_is_not_misread():
    with refused("state_size", "jax_enable_x64"):
        xlaops.rng_bit_generator(2, np.array([1, 2], "uint64"), [3])
