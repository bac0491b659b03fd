"""Fits the constants of the time estimate to published runs, with each source held out in turn."""

from collections.abc import Mapping
from typing import Any
from unittest import mock

import numpy as np

from xlaops._inspect.estimate import chips, schedule
from xlaops._inspect.estimate.chips import FittedTimes
from xlaops._inspect.estimate.timing import Timing

from .runs import Run

#: For each constant, a first value and how far from it, as a log, the fit is expected to stray.
#: The shares of speeds start from microbenchmarks, and the kernel's costs from a profile of splash
#: attention. The others start in the middle of their range.
PRIORS = {
    **{f"{chip}_matrix_share": (0.83 if chip == "tpu7x" else 0.9, 0.07) for chip in chips.SPEEDS},
    "kernel_unhidden": (0.2, 0.4),
    "kernel_reduction": (3.0, 0.3),
    "link_share": (0.82, 0.08),
    "move_unhidden": (0.25, 0.4),
    "sum_unhidden": (0.5, 0.3),
    "offloaded_unhidden": (0.1, 0.7),
    "lost_when_full": (0.5, 0.4),
    "between_slices_share": (0.5, 0.4),
    "wait_for_slices": (0.02, 0.7),
}
#: An error beyond this counts in proportion to its size and not to its square.
USUAL_ERROR = 0.05
_NUDGE = 0.1


def seconds(timing: Timing, constants: FittedTimes) -> float:
    with mock.patch.object(chips, "FITTED_TIMES", constants):
        return schedule.length(timing.slots())


class Fit:
    """A log of an estimate is taken as linear in the logs of the constants, near today's."""

    def __init__(self, runs: list[Run], timings: Mapping[str, Timing]) -> None:
        def errors(constants: FittedTimes) -> Any:
            return np.log(
                [seconds(timings[run.id], constants) / (run.seconds or 1) for run in runs]
            )

        today = chips.FITTED_TIMES
        self._sources, self._errors = np.array([run.source for run in runs]), errors(today)
        nudged = (
            today._replace(**{name: value * np.exp(_NUDGE)})
            for name, value in today._asdict().items()
        )
        self._slopes = (
            np.array([errors(constants) - self._errors for constants in nudged]).T / _NUDGE
        )

    def without(self, source: str | None) -> FittedTimes:
        from scipy.optimize import least_squares  # type: ignore[import-untyped]

        today = np.array(chips.FITTED_TIMES)
        first, spread = np.array([PRIORS[name] for name in FittedTimes._fields]).T

        def residuals(change: Any) -> Any:
            errors = (self._errors + self._slopes @ change)[self._sources != source] / USUAL_ERROR
            softened = np.sign(errors) * np.sqrt(2 * np.hypot(1, errors) - 2)
            return np.concatenate([softened, (np.log(today / first) + change) / spread])

        change = least_squares(residuals, np.zeros(len(today))).x
        return FittedTimes(*map(float, today * np.exp(change)))
