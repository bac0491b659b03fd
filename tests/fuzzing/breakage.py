"""Changes one thing in a call."""

import numpy as np

from cases import ANY, map_tensors
from xlaops import TensorSpec

SIZES = [0, 1, 2, 7, 2**31 - 1, 2**31, 2**62]
NUMBERS = [*SIZES, -1, -2, 1 - 2**31, -(2**31), 2**63 - 1, -(2**63), -(2**62), 2**70]
STRANGERS = [
    *(None, "", "x", "\ud800", b"\xff", 1.5, float("nan"), 1j, True, object(), ..., {}, {"x": 1}),
    *([], [[]], [[0], [1, 2]], [0, [1]], [None], ["0"], [0.5], {0}, range(2**62), range(2)),
    *(np.zeros(2), np.zeros((2, 2), int), np.array(["a"]), np.zeros((2**40, 0), int), np.int8(1)),
    *(lambda: 0, lambda *xs: None, lambda *xs: "text", lambda *xs: xs + xs),
]
MESSAGES = [b"\n\x01\x01\x12\x01\x00", b"\x08\x03\x1a\x02\x02\x01\x22\x02\x00\x01", b"\x10\x06"]


def broken(value, random):
    if random.random() < 0.15:
        return random.choice(STRANGERS + NUMBERS)
    match value:
        case bool():
            return not value
        case int():
            return random.choice([*NUMBERS, value + 1, value - 1])
        case float():
            return random.choice([0.0, -value, 1e300, -1e300, 5e-324, float("inf"), 2**70])
        case str() if value in ANY:
            return random.choice(ANY)
        case str():
            at = random.randint(0, len(value))
            return (
                value[:at] + random.choice(["", ".", "...", ",", "->", "a", "é"]) + value[at + 1 :]
            )
        case bytes():
            return _damaged(value or random.choice(MESSAGES), random)
        case TensorSpec():
            return _another_tensor(value, random)
        case list() | tuple() | dict() if random.random() < 0.05:
            return _damaged(random.choice(MESSAGES), random)
        case dict() if value:
            key = random.choice(list(value))
            return {**value, key: broken(value[key], random)}
        case list() | tuple() if value:
            at = random.randrange(len(value))
            other = [broken(value[at], random)]
            nested = other if isinstance(value[at], TensorSpec) else [[value[at]]]
            new = random.choice([other, other, other, other, [], [value[at]] * 2, nested])
            return type(value)([*value[:at], *new, *value[at + 1 :]])
    return random.choice([*STRANGERS, [0], [1]])


def _damaged(data, random):
    at = random.randint(0, len(data))
    return data[:at] + random.randbytes(random.randint(0, 3)) + data[at + random.randint(0, 2) :]


def _another_tensor(spec, random):
    shape, at = list(spec.shape), random.randint(0, len(spec.shape))
    match random.randrange(4):
        case 0:
            return TensorSpec(shape, random.choice(ANY))
        case 1:
            shape.insert(at, random.choice(SIZES))
        case 2:
            del shape[at - 1 : at]
        case _:
            shape[at - 1 : at] = [random.choice(SIZES)]
    return TensorSpec(shape, spec.dtype)


def break_one(call, random):
    if not call:
        return {"extra": 0}
    name = random.choice(list(call))
    return {**call, name: broken(call[name], random)}


def tensors_of(call):
    found = []
    map_tensors(found.append, call)
    return found


def with_tensors(call, tensors):
    remaining = iter(tensors)
    return map_tensors(lambda _: next(remaining), call)


def hide_some(call, random):
    def hidden(spec):
        shape = [None if random.random() < 0.3 else size for size in spec.shape]
        return TensorSpec(None if random.random() < 0.15 else shape, spec.dtype)

    return map_tensors(hidden, call)
