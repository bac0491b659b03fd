"""Typed PRNG keys, which an opaque op moves as the words that they are made of."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax import Array, random

from xlaops._native import refusal
from xlaops._ops.generated.ops import OPS

Run = Callable[..., tuple[Array, ...]]


def _is_key(value: Any) -> bool:
    return isinstance(value, Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)


def _lists_keys(value: Any) -> bool:
    return isinstance(value, list | tuple) and any(map(_is_key, value))


def has_keys(values: Sequence[Any]) -> bool:
    return any(_is_key(value) or _lists_keys(value) for value in values)


def run_on_keys(op: str, run: Run, values: Sequence[Any]) -> tuple[Array, ...]:
    """`run` takes the op's arguments in order."""
    if OPS[op].opaque and _is_key(values[0]):
        return _word_by_word(run, values)
    listed = [at for at, value in enumerate(values) if _lists_keys(value)]
    if OPS[op].opaque and len(listed) == 1 and not any(map(_is_key, values)):
        return _whole(run, values, listed[0])
    name = next(n for n, value in zip(OPS[op].parameters, values, strict=True) if has_keys([value]))
    advice = "jax.random.key_data gives their words"
    raise refusal(op, "dtype", f"{name} holds typed PRNG keys, which it cannot take; {advice}")


def _words(values: Sequence[Any]) -> list[Any]:
    return [random.key_data(value) if _is_key(value) else value for value in values]


def _kinds(values: Sequence[Any]) -> list[Any]:
    return [random.key_impl(value) if _is_key(value) else None for value in values]


def _keys(words: Sequence[Any], kinds: Sequence[Any]) -> tuple[Array, ...]:
    pairs = zip(words, kinds, strict=True)
    return tuple(random.wrap_key_data(x, impl=kind) if kind else x for x, kind in pairs)


def _word_by_word(run: Run, values: Sequence[Any]) -> tuple[Array, ...]:
    """So that the op's rules, and its errors, see the shape of the keys."""
    places = [at for at, value in enumerate(values) if _is_key(value)]

    def one_word(*words: Array) -> tuple[Array, ...]:
        given = dict(zip(places, words, strict=True))
        return run(*(given.get(at, value) for at, value in enumerate(values)))

    results = jax.vmap(one_word, -1, -1)(*_words([values[at] for at in places]))
    return _keys(results, _kinds(values[:1]) * len(results))


def _whole(run: Run, values: Sequence[Any], place: int) -> tuple[Array, ...]:
    """The results are those of the op's last function, which takes the list, or else like it."""
    given = kinds = _kinds(values[place])

    def on_words(function: Callable[..., Any]) -> Callable[..., Any]:
        def wrapped(*words: Array) -> list[Any]:
            nonlocal kinds
            returned = function(*_keys(words, given))
            results = returned if isinstance(returned, list | tuple) else [returned]
            kinds = _kinds(results)
            return _words(results)

        return wrapped

    arguments = [on_words(value) if callable(value) else value for value in values]
    arguments[place] = _words(values[place])
    results = run(*arguments)
    return _keys(results, kinds)
