import pytest

from xlaops._inspect import inspection
from xlaops._inspect.partitioner.partitioning import Partitioner


@pytest.fixture(scope="module")
def inspect():
    """As `tpu.inspect`, with one child for a whole file, since starting it is most of the time."""
    with Partitioner() as child:
        yield lambda fn, *args: inspection.inspect(fn, args, partitioner=child)
