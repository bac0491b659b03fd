import pytest

from sweep.settings import SETTINGS
from sweep.trials import SWEPT, trial

#: For each op. `python -m sweep` runs as many as you like.
TRIALS = 3


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("op", SWEPT)
def test_an_op_is_right_in_any_setting(op):
    numbers = range(SWEPT.index(op), len(SWEPT) * len(SETTINGS), len(SWEPT))
    trials = (trial(number) for number in numbers)
    ran = 0
    while ran < TRIALS and (each := next(trials, None)):
        print(each)
        ran += each.run()
    assert ran
