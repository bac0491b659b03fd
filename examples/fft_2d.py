"""A 2-D FFT of an image whose rows are split among replicas."""

import jax.numpy as jnp
import numpy as np
from jax import Array

import xlaops


def fft_2d(rows: Array) -> Array:
    columns = xlaops.all_to_all(jnp.fft.fft(rows, axis=1), split_dimension=1, concat_dimension=0)
    return xlaops.all_to_all(jnp.fft.fft(columns, axis=0), split_dimension=0, concat_dimension=1)


def main(replicas: int = 16, size: int = 256) -> None:
    image = np.random.default_rng(0).normal(size=(size, size)).astype(np.complex64)
    spectrum = xlaops.replicate(fft_2d, replicas)(image.reshape(replicas, -1, size))
    np.testing.assert_allclose(spectrum.reshape(size, size), np.fft.fft2(image), atol=1e-2)
    print(f"{replicas} replicas agree with NumPy on a {size} by {size} image")


if __name__ == "__main__":
    main()
