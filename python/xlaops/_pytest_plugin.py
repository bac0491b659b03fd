"""`pytest --xlaops`. Every run of pytest imports this, so it loads JAX only when asked to."""

import argparse
import os
from typing import Any

import pytest

DEFAULT_DEVICES, MAX_DEVICES = 8, 1024
DEVICES_FLAG = "--xla_force_host_platform_device_count"
#: The exchanges that the workers of pytest-xdist have checked and refused.
_OF_WORKERS = pytest.StashKey[list[tuple[int, int]]]()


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


def _is_on(options: argparse.Namespace) -> bool:
    return bool(options.xlaops or options.xlaops_devices)


def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    # A conftest.py may start JAX, and then the count can no longer change.
    if count := getattr(early_config.known_args_namespace, "xlaops_devices", None):
        _use_devices(count)


def pytest_configure(config: pytest.Config) -> None:
    if not _is_on(config.option):
        return
    config.stash[_OF_WORKERS] = []
    if config.option.xlaops_devices:
        _use_devices(config.option.xlaops_devices)
    elif DEVICES_FLAG not in (flags := os.environ.get("XLA_FLAGS", "")):
        # The weakest way to ask, so that any other wins.
        os.environ["XLA_FLAGS"] = f"{flags} {DEVICES_FLAG}={DEFAULT_DEVICES}".strip()
    from xlaops import testing

    testing.enable()


def _use_devices(count: int) -> None:
    import jax

    try:
        jax.config.update("jax_num_cpu_devices", count)
    except RuntimeError:
        if (running := len(jax.devices("cpu"))) != count:
            message = f"--xlaops-devices is {count}, but JAX has started with {running}"
            raise pytest.UsageError(message) from None


def _tally() -> tuple[int, int]:
    from xlaops._testing.exchange import TALLY

    return TALLY.checked, TALLY.refused


def pytest_sessionfinish(session: pytest.Session) -> None:
    if _is_on(session.config.option) and hasattr(session.config, "workeroutput"):
        session.config.workeroutput["xlaops"] = _tally()


@pytest.hookimpl(optionalhook=True)
def pytest_testnodedown(node: Any) -> None:
    if tally := getattr(node, "workeroutput", {}).get("xlaops"):
        node.config.stash[_OF_WORKERS].append(tally)


def pytest_terminal_summary(terminalreporter: Any, config: pytest.Config) -> None:
    if _is_on(config.option):
        checked, refused = map(sum, zip(_tally(), *config.stash[_OF_WORKERS], strict=True))
        line = f"xlaops: {checked} ragged exchange{'s' * (checked != 1)} checked"
        terminalreporter.write_line(line + f", {refused} refused" * bool(refused))
