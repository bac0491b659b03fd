"""The page's text. `browser.py` looks at it in a browser."""

import html
import re

from preflight.made_reports import buffer, collective, lines_of, report
from xlaops import Finding
from xlaops._diagnostics import units
from xlaops._inspect.report import page


def shown_lines(text):
    return list(map(int, re.findall(r'<tr id="file0-(\d+)"', text)))


def test_the_users_text_is_escaped(tmp_path):
    markup = '<script src="x">{{ 7 * 7 }}'
    (at,) = lines_of(tmp_path, f"x = 1  # {markup}\n", "<script>.py")
    findings = (Finding("rule", "error", markup, at),)
    made = report([collective(at, axes=(markup,))], [buffer(markup, 1)], findings=findings)
    text = page.render(made, markup, markup)
    assert "<script" not in text and f"x = 1  # {markup}" in html.unescape(text)


def test_it_refers_to_nothing_outside_itself(tmp_path):
    text = page.render(report([collective(lines_of(tmp_path)[0])]), "model.py:build")
    assert set(re.findall(r'(?:href|src)="([^"]*)"', text)) == {"data:,", "#file0-1"}
    assert "url(" not in text and "@import" not in text and str(tmp_path) not in text


def test_a_long_file_is_cut_to_the_lines_that_cost(tmp_path):
    at = lines_of(tmp_path, "pass\n" * 1000)
    text = page.render(report([collective(at[1]), collective(at[499])]), "")
    assert shown_lines(text) == [1, 2, 3, 4, 5, *range(497, 504)]


def test_a_file_that_is_gone_still_has_its_costs():
    text = page.render(report([collective("/no/such.py:7")]), "")
    assert shown_lines(text) == [7] and "could not be read" in text and "640 us" in text


def test_a_file_from_windows_keeps_its_line_numbers(tmp_path):
    (path := tmp_path / "model.py").write_bytes("\ufeffa = 'é'\r\n\x0c\r\nb = 2\r\n".encode())
    text = html.unescape(page.render(report([collective(f"{path}:3")]), ""))
    assert re.findall(r'"text"><code>(.*)</code>', text) == ["a = 'é'", "", "b = 2"]


def test_a_line_of_a_long_file_that_costs_next_to_nothing_is_left_out(tmp_path):
    at = lines_of(tmp_path, "pass\n" * 1000)
    text = page.render(report([collective(at[9], seconds=100.0), collective(at[499])]), "")
    assert shown_lines(text) == list(range(7, 14))


def test_units():
    assert [units.size(n) for n in (0, 1023, 1024, 3 << 39)] == [
        "0 B",
        "1023 B",
        "1.0 KiB",
        "1.5 TiB",
    ]
    times = [units.duration(each) for each in (0, 1.234e-6, 0.9996e-3, 0.25, 1234.5)]
    assert times == ["0 us", "1.23 us", "1 ms", "250 ms", "1230 s"]
    assert [units.flops(n) for n in (999, 25 * 10**11)] == ["999 FLOP", "2.5 TFLOP"]
