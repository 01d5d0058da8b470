import pytest
from markdown_it import MarkdownIt

from attnbench._report.formats import markdown
from tests.report import records

COMMENT_LIMIT = 65_000


def test_the_verdict_comes_first_and_tables_are_tables():
    text = records.render_diff(records.diff(records.upgrade()), "markdown")
    page = MarkdownIt("commonmark").enable("table").render(text)
    assert page.startswith("<h2>Regression: 5 broke, 4 slower.</h2>")
    assert "<td>triton</td>\n<td>3.6.0</td>\n<td>3.7.0</td>" in page


def test_many_long_causes_fit_a_comment_and_the_rest_are_counted():
    text = records.render_diff(records.diff(records.many(500, "{0} " + "誤" * 900)), "markdown")
    assert len(text.encode()) < COMMENT_LIMIT
    shown = text.count("**broke**")
    assert shown > 5
    assert f"And {500 - shown} more causes: {500 - shown} broke" in text


def test_very_many_environments_are_cut_between_paragraphs():
    old, new = records.many(4, "{0} " + "x" * 500)
    text = records.render_diff(records.diff([old, *[new] * 120]), "markdown")
    assert len(text.encode()) < COMMENT_LIMIT
    assert text.startswith("## Regression: 480 broke.")
    assert text.count("```") % 2 == 0
    assert "The report is cut here" in text.splitlines()[-3]
    assert text.splitlines()[-1] == "Regression: 480 broke."


def test_a_large_run_fits_and_says_what_is_missing():
    text = records.render_run(records.many(1000)[0], "markdown")
    assert len(text.encode()) < COMMENT_LIMIT
    assert "part of a table of 1000 rows" in text


@pytest.mark.parametrize("word", ["@someone", "#12", "https://example.com/a", "www.example.com", ":tada:", "$x$"])
def test_what_github_would_bring_to_life_is_code(word):
    assert markdown.escaped(f"see {word} here") == f"see `{word}` here"
