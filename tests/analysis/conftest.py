import pytest


@pytest.fixture
def every_equation_is_read(monkeypatch):
    """The walk lists an equation that it cannot read, which would hide our own mistakes here."""
    monkeypatch.setattr("xlaops._jaxpr.jaxprs.UNREADABLE", ())
