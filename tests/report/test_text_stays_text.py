"""Kernel names and error text may hold anything. Each view is read back by a parser of its format."""

import csv
import io
import re
import shlex
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from attnbench._report import formats, plots, reports, svg
from attnbench._report.formats import markdown
from attnbench._text import one_line
from tests.report import records

PIECES = [
    *("<script>alert(1)</script>", "</pre>", "</details>", "<!--", "]]>", "&amp;", '"', "'", "{{ 7 }}"),
    *("[bold red]", "[/]", "[a](b)", "![a](b)", "```", "`", "**", "_", "~~", "|", "\\", "# ", "- ", "1. ", "@a", "#1"),
    *("=1+1", "+", "-", ";", ",", "$(id)", " ", "\n", "\r", "\t", "\0", "\x1b[2J", "\u202e", "\ud800", "é", "a"),
]
texts = st.lists(st.sampled_from(PIECES), min_size=1, max_size=6).map("".join)
MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"])


def quick(examples):
    return settings(
        max_examples=examples, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
    )


def report_with(text):
    """The text as a backend, an environment, a version, a note and an error."""
    backend, cases = f"{text}k", [records.case(512), records.case(1024)]
    before = [records.timed(backend, case) for case in cases]
    after = [before[0], records.failed(backend, cases[1], f"{text}e")]
    runs = [records.run("old", before), records.run(f"{text}n", after, f"{text}v", notes=[f"{text}r"])]
    return reports.side_by_side(records.diff(runs))


class Parsed(HTMLParser):
    def __init__(self, page, ignored=()):
        super().__init__()
        self.tags, self.text, self._ignored = [], "", ignored
        self.feed(page)

    def handle_starttag(self, tag, attrs):
        if tag not in self._ignored:
            self.tags.append((tag, [name for name, _ in attrs]))

    def handle_data(self, data):
        self.text += data


@pytest.fixture(scope="module")
def harmless():
    return {form: formats.render(report_with("a"), form) for form in ("html", "markdown")}


@quick(10)
@given(text=texts)
@example(text="".join(PIECES))
def test_html(harmless, text):
    # A name too long for a plot gets a tooltip.
    page, expected = (Parsed(each, ["title"]) for each in (formats.render(report_with(text), "html"), harmless["html"]))
    assert [(tag, set(names) - {"class"}) for tag, names in page.tags] == [
        (tag, set(names) - {"class"}) for tag, names in expected.tags
    ]
    assert f"error: {one_line(text)}e" in page.text


@quick(25)
@given(text=texts)
@example(text="".join(PIECES))
def test_markdown(harmless, text):
    sources = formats.render(report_with(text), "markdown"), harmless["markdown"]
    page, expected = (Parsed(MARKDOWN.render(source), ["code"]) for source in sources)
    assert page.tags == expected.tags
    assert f"error: {one_line(text)}e" in page.text


@quick(150)
@given(texts.filter(str.strip))
def test_markdown_shows_each_character(text):
    in_table = f"| h |\n| - |\n| {markdown.escaped(text, in_table=True)} |"
    shown = one_line(text).split()
    assert Parsed(MARKDOWN.render(markdown.escaped(text))).text.split() == shown
    assert Parsed(MARKDOWN.render(in_table)).text.split() == ["h", *shown]


@quick(25)
@given(texts)
@example("".join(PIECES))
def test_xml(text):
    report = report_with(text)
    failure = ElementTree.fromstring(formats.render(report, "junit").encode()).find(".//failure")
    assert failure.get("message") == f"broke: error: {one_line(text)}e"
    drawing = ElementTree.fromstring(svg.document(next(plots.speed_plots(report))).encode())
    assert drawing.find(".//{*}g").get("data-backend") == f"{one_line(text)}k"


@quick(25)
@given(texts)
@example("=1+1;=2")
@example(" @a")
def test_csv(text):
    written = formats.render(report_with(text), "csv")
    rows = list(csv.DictReader(io.StringIO(written)))
    assert [row["backend"].replace("'", "") for row in rows] == [f"{one_line(text)}k".replace("'", "")] * 4
    for delimiter in ",;":
        fields = [field for row in csv.reader(io.StringIO(written), delimiter=delimiter) for field in row]
        assert not [field for field in fields if field.lstrip().startswith(("=", "+", "-", "@"))]


@quick(25)
@given(texts)
@example("[bold red]a[/]\nNo regression.\x1b[2J")
def test_terminal_and_its_commands(text):
    written = formats.render(report_with(text), "table")
    assert not re.search("[\0-\t\v-\x1f\u202e]", written)
    assert "".join(f"error: {one_line(text)}e".split()) in "".join(written.split())
    [command] = (line for line in written.splitlines() if line.startswith("  attnbench compare"))
    words = ["old", f"{text}n", "--backend", f"{text}k", "--case", records.case().id]
    assert shlex.split(command)[2:] == list(map(one_line, words))
