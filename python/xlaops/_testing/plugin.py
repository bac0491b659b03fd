"""`pytest --xlaops`. It never imports JAX first, since tests set JAX's environment themselves."""

import argparse
import re
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import pytest

from xlaops._diagnostics import units
from xlaops._jax import cpu_start
from xlaops._jax.importing import once_jax_is_imported

if TYPE_CHECKING:
    from xlaops._testing.tally import Tally

DEFAULT_DEVICES, MAX_DEVICES = 8, 1024
#: In the reason for a skip: "TPU", "tpu_only" and "needsTpu", but not "output".
_MENTIONS_TPU = re.compile(r"(?<![a-zA-Z])(?i:(lib)?tpu)|(?<=[a-z])T(?i:pu)")


@dataclass
class _Run:
    #: None until JAX is imported.
    tally: "Tally | None" = None
    #: The exchanges that the workers of pytest-xdist have checked and refused.
    of_workers: list[tuple[int, int]] = field(default_factory=list)

    def counts(self) -> tuple[int, int]:
        return (self.tally.checked, self.tally.refused) if self.tally else (0, 0)


_RUN = pytest.StashKey[_Run]()


def _device_count(text: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) < 9 and 1 <= int(text) <= MAX_DEVICES):
        raise argparse.ArgumentTypeError(f"must be from 1 to {MAX_DEVICES}, got {text[:20]!r}")
    return int(text)


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("xlaops")
    group.addoption(
        "--xlaops",
        action="store_true",
        help="run and check lax.ragged_all_to_all on CPU devices, and fill lax.empty with NaN",
    )
    group.addoption(
        "--xlaops-devices",
        type=_device_count,
        metavar="N",
        help=f"--xlaops on N CPU devices (default: what the tests ask for, or {DEFAULT_DEVICES})",
    )


def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    # A conftest.py may start JAX, and then the count can no longer change.
    _begin(early_config, early_config.known_args_namespace)


def pytest_configure(config: pytest.Config) -> None:
    # A plugin that a conftest.py names has missed the hook above.
    _begin(config, config.option)


def _begin(config: pytest.Config, options: argparse.Namespace) -> None:
    count = getattr(options, "xlaops_devices", None)
    if _RUN in config.stash or not (count or getattr(options, "xlaops", False)):
        return
    run = config.stash[_RUN] = _Run()
    stack = ExitStack()
    config.add_cleanup(stack.close)

    def enable() -> None:
        from xlaops._testing.enabling import enable
        from xlaops._testing.tally import TALLY

        _ask_for_devices(count, stack)
        enable()
        TALLY.listen()
        run.tally = TALLY

    stack.enter_context(once_jax_is_imported(enable))


def _ask_for_devices(count: int | None, stack: ExitStack) -> None:
    import jax

    if not cpu_start.has_started():
        if count:
            jax.config.update("jax_num_cpu_devices", count)
        stack.enter_context(cpu_start.choosing_count(lambda asked: asked or DEFAULT_DEVICES))
    elif count or cpu_start.count_asked_for() is None:
        wanted, running = count or DEFAULT_DEVICES, len(jax.devices("cpu"))
        if running != wanted:
            asked = f"--xlaops-devices is {count}" if count else f"--xlaops needs {wanted} devices"
            raise pytest.UsageError(f"{asked}, but JAX has started with {running}")


def _unheard_refusals(item: pytest.Item) -> list[str]:
    run = item.config.stash.get(_RUN, None)
    return run.tally.take_unheard() if run and run.tally else []


@pytest.hookimpl(trylast=True)
def pytest_runtest_call(item: pytest.Item) -> None:
    """A program runs in the background, and raises only in a test that reads its result."""
    if refusals := _unheard_refusals(item):
        heading = "A ragged exchange was refused, and the test never read its result:"
        pytest.fail("\n".join([heading, *dict.fromkeys(refusals)]), pytrace=False)


@pytest.hookimpl(trylast=True)
def pytest_runtest_teardown(item: pytest.Item) -> None:
    pytest_runtest_call(item)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_makereport(item: pytest.Item, call: pytest.CallInfo[None]) -> None:
    if call.excinfo and not call.excinfo.errisinstance(pytest.skip.Exception):
        # This test has its verdict, and the next must not get the blame.
        _unheard_refusals(item)


def pytest_sessionfinish(session: pytest.Session) -> None:
    if _RUN in session.config.stash and hasattr(session.config, "workeroutput"):
        session.config.workeroutput["xlaops"] = session.config.stash[_RUN].counts()


@pytest.hookimpl(optionalhook=True)
def pytest_testnodedown(node: Any) -> None:
    if counts := getattr(node, "workeroutput", {}).get("xlaops"):
        node.config.stash[_RUN].of_workers.append(counts)


def pytest_terminal_summary(terminalreporter: Any, config: pytest.Config) -> None:
    if not (run := config.stash.get(_RUN, None)):
        return
    checked, refused = map(sum, zip(run.counts(), *run.of_workers, strict=True))
    line = f"xlaops: {units.counted(checked, 'ragged exchange')} checked"
    if refused:
        line += f", {refused} refused"
    skips = (report.longrepr for report in terminalreporter.stats.get("skipped", ()))
    reasons = (skip[-1] for skip in skips if isinstance(skip, tuple | list))
    if wanting := sum(bool(_MENTIONS_TPU.search(reason)) for reason in reasons):
        line += f"; {units.counted(wanting, 'test')} skipped for want of a TPU"
    terminalreporter.write_line(line)
