"""The page in a real browser. `make test-browser` runs this; pytest does not find it by itself."""

import pytest

from helpers import ROOT
from preflight import chromium
from preflight.made_reports import MIB, buffer, collective, lines_of, report
from xlaops import Finding, _cli
from xlaops._diagnostics import units
from xlaops._inspect.report import page
from xlaops._inspect.report.report import Unseen

MARKUP = "</code></td></style><img src=x onerror=alert(1)><script>alert(1)</script>\"'&amp;{{7*7}}"


@pytest.fixture(scope="module")
def browser():
    with chromium.launched() as launched:
        yield launched


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    path = tmp_path_factory.mktemp("page") / "page.html"
    where = ["--topology", "v5e:8x8", "--mesh", "fsdp=16,tp=4", "--html", str(path)]
    assert _cli.main(["inspect", f"{ROOT}/examples/train.py:build", *where]) == 0
    return path.read_text(encoding="utf-8")


@pytest.fixture
def opened(browser, tmp_path):
    """Opens HTML from a file, and fails if it asks for anything else or logs anything."""
    path, events = tmp_path / "page.html", []

    def open_(html, width=1100, **options):
        path.write_text(html, encoding="utf-8")
        tab = browser.new_page(viewport={"width": width, "height": 700}, **options)
        tab.on("request", lambda sent: sent.url == path.as_uri() or events.append(sent.url))
        for kind in "console", "pageerror", "dialog":
            tab.on(kind, events.append)
        tab.goto(path.as_uri())
        return tab

    yield open_
    for context in browser.contexts:
        context.close()
    assert not events


def test_the_example_has_every_part(opened, example):
    tab = opened(example)
    assert "Fits" in tab.inner_text("#verdict")
    assert tab.locator("#memory rect").count() > 20
    assert {"compute", "fsdp", "tp"} <= set(tab.inner_text("#time").split())
    source = (ROOT / "examples/train.py").read_text().splitlines()
    assert tab.locator(".source .text > code").all_text_contents() == source
    assert tab.locator("#unseen li").count()


def test_a_layer_opens_down_to_its_lines(opened, example):
    tab = opened(example)
    line = tab.locator("#layers .node", has_text="jax.nn.gelu")
    assert not line.is_visible()
    tab.locator("#layers details:not([open]) > summary").first.click(position={"x": 4, "y": 8})
    assert line.is_visible()


def test_the_time_line_has_the_layers_the_compute_and_the_links(opened, example):
    assert {"layers", "compute", "links"} <= set(opened(example).inner_text("#schedule").split())


def test_a_link_leads_to_its_line(opened, example):
    tab = opened(example)
    for link in tab.locator("a").all():
        assert tab.locator(link.get_attribute("href")).count() == 1
    tab.locator("#collectives tr", has_text="all-gather").locator("a").click()
    assert "lax.all_gather" in tab.inner_text("tr:target")
    assert 0 <= tab.locator("tr:target").bounding_box()["y"] < 700


@pytest.mark.parametrize("mib", [50, 150])
def test_memory_is_drawn_to_scale_against_the_limit(opened, mib):
    tab = opened(page.render(report([], [buffer(None, mib)], limit=100 * MIB), "title"))
    chart, peak, limit = (
        tab.locator(part).last.bounding_box() for part in ("#memory svg", "rect", ".limit")
    )
    floor = chart["y"] + chart["height"]
    assert (floor - peak["y"]) / (floor - limit["y"]) == pytest.approx(mib / 100, rel=0.03)
    assert min(peak["y"], limit["y"]) > chart["y"]
    assert units.size(mib * MIB) in tab.inner_text(".peak")


def test_time_is_drawn_to_scale(opened):
    made = report([collective(None, mib=900), collective(None, mib=300, phase="backward")])
    row = opened(page.render(made, "title")).locator("#time .row", has_text="fsdp")
    forward, backward = (row.locator(f".{each}").bounding_box() for each in ("forward", "backward"))
    assert forward["width"] == pytest.approx(3 * backward["width"], rel=0.02)


def test_the_users_text_stays_text(opened, tmp_path):
    (at,) = lines_of(tmp_path / "<b>", f"x = 1  # {MARKUP}\n", '<i>".py')
    made = report(
        [collective(at, axes=(MARKUP,), stack=(at,))],
        [buffer(f"w[{MARKUP}]", 1, "argument")],
        mesh={MARKUP: 8},
        findings=(Finding("rule", "warning", MARKUP, at),),
        unseen=(Unseen(MARKUP, at),),
    )
    tab = opened(page.render(made, MARKUP, MARKUP))
    assert tab.locator("img, script").count() == 0 and tab.title().startswith(MARKUP)
    for part in "h1", "#findings", "#time", ".source", "#collectives", "#buffers", "#unseen":
        assert MARKUP in tab.text_content(part)


def contrast(*colours):
    """WCAG's ratio."""

    def luminance(colour):
        channels = [int(each) / 255 for each in colour.strip("rgb()").split(",")]
        linear = [c / 12.92 if c <= 0.04045 else ((c + 0.055) / 1.055) ** 2.4 for c in channels]
        return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2]

    dark, light = sorted(map(luminance, colours))
    return (light + 0.05) / (dark + 0.05)


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_all_text_can_be_read_in_either_scheme(opened, example, scheme):
    tab = opened(example, color_scheme=scheme)
    paper = tab.eval_on_selector("section", "e => getComputedStyle(e).backgroundColor")
    inks = tab.eval_on_selector_all("body *", "all => all.map(e => getComputedStyle(e).color)")
    assert (contrast(paper, "rgb(0,0,0)") < 2) == (scheme == "dark")
    assert min(contrast(paper, ink) for ink in set(inks)) >= 4.5


def test_the_page_fits_a_phone(opened, example):
    assert opened(example, width=375).evaluate("document.documentElement.scrollWidth") <= 375
