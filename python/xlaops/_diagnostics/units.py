"""Figures as people read them."""

from collections.abc import Mapping


def size(count: int) -> str:
    power = min(max(count.bit_length() - 1, 0) // 10, 4)
    return f"{count / 1024**power:.1f} {'KMGT'[power - 1]}iB" if power else f"{count} B"


def duration(seconds: float) -> str:
    """To three digits, which is more than any estimate deserves."""
    rounded = float(f"{seconds:.3g}")
    for unit, length in ("s", 1.0), ("ms", 1e-3):
        if rounded >= length:
            return f"{rounded / length:g} {unit}"
    return f"{round(rounded * 1e6, 2):g} us"


def flops(count: int) -> str:
    power = min((len(str(count)) - 1) // 3, 6)
    return f"{count / 1000**power:.1f} {'kMGTPE'[power - 1]}FLOP" if power else f"{count} FLOP"


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def mesh(sizes: Mapping[str, int]) -> str:
    """As `--mesh` takes it."""
    return ",".join(f"{name}={length}" for name, length in sizes.items())
