"""The dashboard's page needs no network."""

import re
from importlib.resources import files

import pytest
from benches.dashboard import with_local_libraries

PAGE = (files("asv") / "www/index.html").read_text("utf-8")


def loaded(page):
    return re.findall(r'<(?:script|link|img)\b[^>]*?(?:src|href)="([^"]*)"', page)


def test_the_installed_asv_loads_nothing_that_we_lack():
    page = with_local_libraries(PAGE)
    assert len(loaded(page)) == len(loaded(PAGE))
    assert "vendor/jquery-3.3.1.min.js" in loaded(page)
    assert not [address for address in loaded(page) if "//" in address]
    assert "integrity=" not in page


def test_a_library_that_we_lack_is_named():
    with pytest.raises(SystemExit, match=r"https://example\.org/new\.js"):
        with_local_libraries('<script src="https://example.org/new.js"></script>')
