"""With a mock in libtpu's place. No backend starts, so nothing loads it."""

import os

import pytest

from helpers import run_python
from xlaops._jax import libtpu


@pytest.mark.parametrize("platforms", [None, ""])
def test_the_platform_is_left_to_jax_which_keeps_libtpu_offline(platforms, tmp_path):
    (tmp_path / "libtpu.py").write_text("def get_library_path(): return 'absent.so'")
    source = f"""
        import os, sys
        sys.path.append({str(tmp_path)!r})
        import jax, xlaops
        before = dict(os.environ), jax.config.jax_platforms
        xlaops.replicate, xlaops.tpu, xlaops.sort
        after = dict(os.environ), jax.config.jax_platforms
        print(before == after, os.environ["TPU_SKIP_MDS_QUERY"])
    """
    unset = dict.fromkeys(["TPU_SKIP_MDS_QUERY", *libtpu.METADATA_DEFAULTS])
    assert run_python(source, JAX_PLATFORMS=platforms, **unset) == "True 1"


@pytest.mark.parametrize(
    ("settings", "hostnames"),
    [
        ({"TPU_SKIP_MDS_QUERY": "1"}, "localhost"),
        ({"TPU_SKIP_MDS_QUERY": "1", "TPU_WORKER_HOSTNAMES": "a,b"}, "a,b"),
        ({"TPU_SKIP_MDS_QUERY": "1", "JAX_FORCE_TPU_INIT": "1"}, None),
        ({"TPU_SKIP_MDS_QUERY": "1", "JAX_PLATFORMS": "tpu,cpu"}, None),
        ({}, None),
    ],
)
def test_a_real_pod_is_not_described_to_libtpu(settings, hostnames, monkeypatch):
    monkeypatch.setattr(os, "environ", dict(settings))
    libtpu.prepare_for_compiling()
    assert os.environ.get("TPU_WORKER_HOSTNAMES") == hostnames


def test_a_library_at_a_given_path_counts(monkeypatch, tmp_path):
    monkeypatch.setattr(libtpu, "find_spec", lambda name: None)
    monkeypatch.setenv("TPU_LIBRARY_PATH", str(tmp_path / "libtpu.so"))
    assert not libtpu.has_libtpu()
    (tmp_path / "libtpu.so").touch()
    assert libtpu.has_libtpu()
