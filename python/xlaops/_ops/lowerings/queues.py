"""The queues behind XlaSend and XlaRecv."""

import math
import os
import threading
from collections import deque
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xlaops._native import TensorSpec, refusal

CAPACITY = 1024
DEFAULT_TIMEOUT_SECONDS = 60.0

_changed = threading.Condition()
_queues: dict[str, deque[NDArray[Any]]] = {}


def seconds_to_wait(op: str, timeout: Any) -> float:
    name = "timeout"
    if timeout is None:
        name = "XLAOPS_CHANNEL_TIMEOUT"
        timeout = os.environ.get(name) or DEFAULT_TIMEOUT_SECONDS
    try:
        seconds = float(timeout)
    except (TypeError, ValueError, OverflowError):
        seconds = math.nan
    if not seconds >= 0:
        raise refusal(op, "type", f"{name} must be a number of seconds, zero or more")
    return min(seconds, threading.TIMEOUT_MAX)


def put(name: str, tensor: Any, seconds: float) -> None:
    # The sender may reuse its buffer as soon as this returns.
    copy = np.array(tensor)
    with _changed:
        if not _changed.wait_for(lambda: len(_queues.get(name, ())) < CAPACITY, seconds):
            full = f"the channel {name!r} still holds {CAPACITY} tensors"
            raise TimeoutError(f"XlaSend: {full} after {seconds:g} s")
        _queues.setdefault(name, deque()).append(copy)
        _changed.notify_all()


def take(name: str, expected: TensorSpec, seconds: float) -> NDArray[Any]:
    with _changed:
        if not _changed.wait_for(lambda: name in _queues, seconds):
            raise TimeoutError(f"XlaRecv: nothing came on the channel {name!r} in {seconds:g} s")
        queue = _queues[name]
        if (oldest := TensorSpec(queue[0].shape, queue[0].dtype)) != expected:
            message = f"the channel {name!r} holds {oldest}, but shape and dtype ask for {expected}"
            raise refusal("XlaRecv", "channel_type", message)
        if len(queue) == 1:
            del _queues[name]
        _changed.notify_all()
        return queue.popleft()
