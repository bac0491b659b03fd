"""Attention over a sequence that is split among replicas: trade sequence for heads, and back."""

import jax
import numpy as np
from jax import Array

import xlaops


def attention(query: Array, key: Array, value: Array) -> Array:
    """Each is `[position, head, feature]`."""
    return jax.nn.dot_product_attention(query, key, value, is_causal=True)


def ulysses_attention(query: Array, key: Array, value: Array) -> Array:
    """Each replica starts and ends with all heads of its own stretch of the sequence."""
    whole = (
        xlaops.all_to_all(x, split_dimension=1, concat_dimension=0) for x in (query, key, value)
    )
    return xlaops.all_to_all(attention(*whole), split_dimension=0, concat_dimension=1)


def main(replicas: int = 8, length: int = 128, heads: int = 16, features: int = 8) -> None:
    inputs = jax.random.normal(jax.random.key(0), (3, length, heads, features))
    stretches = inputs.reshape(3, replicas, length // replicas, heads, features)
    result = xlaops.replicate(ulysses_attention, replicas)(*stretches)
    np.testing.assert_allclose(result.reshape(inputs[0].shape), attention(*inputs), atol=1e-5)
    print(f"{replicas} replicas agree with attention over all {length} positions")


if __name__ == "__main__":
    main()
