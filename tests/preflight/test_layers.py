"""Costs by layer: the tree that a report has, and the part of it that the screen shows."""

import re
from argparse import Namespace

import jax
import jax.numpy as jnp
import pytest
from jax import lax

from preflight.slices import LINE, array, marked
from xlaops._cli import inspect_screen

X, W = array(LINE, (32768, 512), "r"), array(LINE, (512, 512), "r")


def dense(x, w):
    return x @ w  # product


def outline(layers):
    """Gives the names of the layers that multiply, without their lines."""
    return {
        layer.name: outline(layer.children) for layer in layers if layer.flops and layer.children
    }


class Attention:
    def __call__(self, x, w):
        return self.query(x, w) * self._key(x, w.T)

    def query(self, x, w):
        return dense(x, w)

    def _key(self, x, w):
        return dense(x, w)


class Block:
    def __call__(self, x, w):
        x = Attention()(x, w)  # attention
        return jnp.tanh(dense(x, w))


def test_a_model_without_scopes_shows_its_classes(inspect, capsys):
    def loss(stack, head, x):
        block = jax.checkpoint(lambda x, w: (Block()(x, w), None))
        x, _ = lax.scan(block, x, stack)
        return (dense(x, head) ** 2).sum()

    report = inspect(jax.grad(loss), array(LINE, (6, 512, 512), None, "r"), W, X)
    attention = {"Attention.query": {}, "dense": {}}
    assert outline(report.layers) == {"Block": {"Attention": attention, "dense": {}}, "dense": {}}
    layer = report.layers[0].children[0]
    assert (layer.name, layer.source) == ("Attention", marked("attention"))
    assert layer.children[0].children[0].source == marked("product")
    totals = {
        "flops": report.flops,
        "seconds": report.seconds,
        "bytes_at_peak": report.memory.total,
    }
    for figure, total in totals.items():
        assert sum(getattr(layer, figure) for layer in report.layers) == pytest.approx(total)
    assert ("Block", "Attention", "Attention.query") in {span.layer[:3] for span in report.schedule}

    inspect_screen.show(report, Namespace(format="text"), None)
    screen = capsys.readouterr().out
    assert re.match(r"Fits on v5e:2x4, r=8, at an estimated \d+% utilization\n", screen)
    assert re.search(r"\n  Block .*\n    Attention +\S+:\d+ +\d+% ", screen)


def test_scopes_name_the_layers_and_numbered_ones_are_one(inspect):
    def loss(w, x):
        for k in range(4):
            with jax.named_scope(f"layers_{k}"):
                for name in "up_0", "up_1":
                    x = jax.named_scope(name)(jax.checkpoint(dense))(jnp.tanh(x), w)
        with jax.named_scope("head"), jax.named_scope("logits"):
            return (jnp.einsum("td,dv->tv", x, w) ** 2).sum()

    layers = inspect(jax.grad(loss), W, X).layers
    assert outline(layers) == {"layers_*": {"up_0": {}, "up_1": {}}, "head/logits": {}}
