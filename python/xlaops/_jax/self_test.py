"""Runs programs with known answers before a command trusts a JAX that we have not tested.

We read parts of JAX that have no contract. If one changes, a fault could pass as "no findings".
"""

import functools
from collections.abc import Callable, Mapping
from typing import Self

import jax

#: The series on which the test suite is run.
TESTED = ((0, 10), (0, 11), (0, 12))

#: For the name of each program, a function that computes its answer, and the right answer.
KnownAnswers = Mapping[str, tuple[Callable[[], object], object]]


class UnsupportedJaxError(RuntimeError):
    """This version of JAX works in a way that we would misread."""

    @classmethod
    def because(cls, cause: str) -> Self:
        tested = ", ".join(f"{major}.{minor}" for major, minor in TESTED)
        problem = f"xlaops cannot be trusted with jax {jax.__version__}: {cause}"
        return cls(f"{problem}. Install one of the versions that it is tested with: {tested}")


def require_known_answers(programs: Callable[[], KnownAnswers]) -> None:
    """Raises `UnsupportedJaxError` if JAX is an untested version and an answer differs."""
    if jax.__version_info__[:2] not in TESTED:
        _require_once(programs)


@functools.cache
def _require_once(programs: Callable[[], KnownAnswers]) -> None:
    for name, (compute, expected) in programs().items():
        try:
            answer = compute()
        except Exception as error:
            cause = f"its self-test of {name} raised {type(error).__name__}: {error}"
            raise UnsupportedJaxError.because(cause) from error
        if answer != expected:
            cause = f"its self-test of {name} gave {answer!r} in place of {expected!r}"
            raise UnsupportedJaxError.because(cause)
