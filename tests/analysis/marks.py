import inspect
from pathlib import Path


def marked(mark):
    """`path:line` of the line in the caller's file that ends with the comment `mark`."""
    file = inspect.currentframe().f_back.f_code.co_filename
    lines = enumerate(Path(file).read_text().split("\n"), 1)
    (number,) = [number for number, text in lines if text.endswith(f"  # {mark}")]
    return f"{file}:{number}"
