import numpy as np
import pytest

import xlaops
from cases import COMPLEX, SOLVABLE, Case, t
from helpers import refused
from xlaops import TensorSpec


class XlaSelfAdjointEig(Case):
    example = dict(a=t("f32[2,3,3]"), lower=True, max_iter=100, epsilon=1e-6)
    hidden = ((dict(a=t("f32[2,?,3]")), "f32[2,3] f32[2,3,3]"),)
    roundings = 300

    @classmethod
    def takes_nan(cls, call):
        return False

    def draw(self):
        a = TensorSpec(self.shape(0, 2) + [self.size()] * 2, self.choice(SOLVABLE + COMPLEX))
        return dict(a=a, lower=self.flag(), max_iter=100, epsilon=1e-6)

    def reference(self, a, lower, **_):
        return tuple(np.linalg.eigh(a, "L" if lower else "U"))

    def compared(self, call, results):
        w, v = results
        return w, v * w[..., None, :] @ v.conj().mT


class XlaSvd(Case):
    example = dict(a=t("f32[2,3,3]"), max_iter=100, epsilon=1e-6, precision_config=b"")
    hidden = ((dict(a=t("f32[2,?,3]")), "f32[2,?] f32[2,?,?] f32[2,3,3]"),)
    rare = {"precision_count": dict(precision_config={"operand_precision": [0, 0, 0]})}
    roundings = 100

    @classmethod
    def takes_nan(cls, call):
        return False

    def draw(self):
        a = self.tensor(SOLVABLE, low=2)
        return dict(a=a, max_iter=100, epsilon=1e-6, precision_config=self.precision())

    def reference(self, a, **_):
        u, s, vt = np.linalg.svd(a)
        return s, u, vt.mT

    def compared(self, call, results):
        s, u, v = results
        return s, u[..., : s.shape[-1]] * s[..., None, :] @ v[..., : s.shape[-1]].mT


def test_the_svd_of_a_vector_is_refused_by_infer():
    with refused("matrix_rank"):
        xlaops.infer("XlaSvd", a=np.ones(3), max_iter=1, epsilon=0.1)


@pytest.mark.parametrize("shape", [(2, 4, 3), (3, 5), (0, 3)])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_svd_rebuilds_its_input(shape, dtype):
    a = np.random.default_rng(0).normal(size=shape).astype(dtype)
    s, u, v = (np.asarray(x, "float32") for x in xlaops.svd(a))
    rebuilt = u[..., : s.shape[-1]] * s[..., None, :] @ v[..., : s.shape[-1]].mT
    np.testing.assert_allclose(rebuilt, a.astype("float32"), atol=0.05)
    np.testing.assert_allclose(v @ v.mT - np.eye(shape[-1]), 0, atol=0.05)


def test_eig_reads_one_triangle():
    a = np.array([[2, np.nan], [1j, 2 + 5j]], "complex64")
    for w, _ in (xlaops.self_adjoint_eig(a), xlaops.self_adjoint_eig(a.T, lower=False)):
        np.testing.assert_allclose(w, [1, 3], atol=1e-5)


def test_a_matrix_that_is_not_finite_gives_nan_and_spares_its_batch():
    a = np.stack([np.full((3, 3), np.inf), np.eye(3)])
    for decompose in (xlaops.svd, xlaops.self_adjoint_eig):
        np.testing.assert_array_equal(decompose(a)[0], [[np.nan] * 3, [1] * 3])
