"""This process's resident bytes. Unlike `getrusage`, the peak is not inherited from a parent."""

import re
from pathlib import Path


def _field(name):
    return int(re.search(rf"{name}:\s*(\d+) kB", Path("/proc/self/status").read_text())[1]) << 10


def current():
    return _field("VmRSS")


def peak():
    return _field("VmHWM")


def mapped():
    return _field("VmSize")
