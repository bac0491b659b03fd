from hypothesis import strategies as st

WIDTHS = ["bool", "uint8", "bfloat16", "int16", "float32", "complex64"]


@st.composite
def groups(draw, most=12):
    """Up to 8 replicas get a device each, and more must share."""
    size = draw(st.integers(1, 6))
    count = draw(st.integers(1, most // size))
    ids = list(range(size * count))
    ids = draw(st.just(ids) | st.permutations(ids))
    return [ids[start : start + size] for start in range(0, len(ids), size)]


@st.composite
def stacked_shapes(draw, groups):
    """A shape with a leading replica axis, a dimension that a group divides, and any dimension."""
    shape = draw(st.lists(st.sampled_from([0, 1, 1, 2, 2, 3, 3, 5]), min_size=1, max_size=4))
    split, other = (draw(st.integers(0, len(shape) - 1)) for _ in range(2))
    shape[split] *= len(groups[0])
    return (len(groups) * len(groups[0]), *shape), split, other
