"""A file for each rule, with its check, its message and fix, and its page of the manual.

`check(steps)` yields each `Finding`, and the `Origin` of whatever kept it from a verdict. The
file's docstring is its entry in the manual's reference.
"""

from xlaops._check.rules import (
    divergent_collective,
    gradient_summed_twice,
    missing_sum,
    shared_random_draw,
    specs,
    unreplicated_output,
)

RULES = (
    specs,
    divergent_collective,
    unreplicated_output,
    missing_sum,
    gradient_summed_twice,
    shared_random_draw,
)
