"""A child process answers, fails in the open, and never outlives its parent."""

import os
import subprocess
import sys

import pytest

from xlaops._program.processes import Child, ChildEndedError, ask_parent


def test_calls_questions_errors_and_an_abort():
    class Awkward(Exception):
        def __init__(self, first, second):
            super().__init__(first)

    def fail():
        raise Awkward("no way back", 2)

    with Child() as child:
        assert child.call(lambda x: ask_parent(x) + 1, 3, on_request=lambda x: 2 * x) == 7
        with pytest.raises(ZeroDivisionError):
            child.call(lambda: 1 / 0)
        with pytest.raises(RuntimeError, match="no way back"):
            child.call(fail)
        with pytest.raises(ChildEndedError, match=r"ended \(Abort.*: last words"):
            child.call(lambda: (os.write(2, b"last words"), os.abort()))


def test_a_child_and_its_forks_end_with_a_parent_that_is_killed():
    code = """
import os, time
from xlaops._program.processes import Child
Child(quiet=False).call(lambda: (os.fork() and os.write(1, b"busy\\n"), time.sleep(600)))
"""
    with subprocess.Popen([sys.executable, "-c", code], stderr=subprocess.PIPE) as parent:
        assert parent.stderr.readline().strip()
        parent.kill()
        # The pipe closes only when the last process that holds it has ended.
        parent.communicate(timeout=60)
