"""Collectives among replicas that are held in one NumPy array, in Rust."""

import os as _os

from xlaops import _native
from xlaops._native import all_gather, all_to_all, num_threads, ragged_all_to_all, set_max_threads

__all__ = ["all_gather", "all_to_all", "num_threads", "ragged_all_to_all", "set_max_threads"]


def _limit_threads(setting: str) -> None:
    if not (setting.isdecimal() and len(setting) < 10 and int(setting) >= 1):
        rule = f"XLAOPS_NUM_THREADS must be a positive integer, got {setting!r}"
        raise _native.refusal("set_max_threads", "type", rule)
    set_max_threads(int(setting))


if _setting := _os.environ.get("XLAOPS_NUM_THREADS", "").strip():
    _limit_threads(_setting)
