"""Holds the manual to the pages, files and flags that exist."""

import re
import shlex
from pathlib import Path

import pytest

from attnbench._cli.parser import build_parser

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCED = re.compile(r"^ *```.*?^ *```", re.M | re.S)
# After a prompt, an indent, variables or `&&`, and up to a comment or a redirection.
COMMAND = re.compile(
    r"(?:^|&& )(?:\$ | +|\w+=\S+ |git bisect run )*(?:\.venv/bin/)?attnbench (?!does not)(\w+ [^#>'\n]*)", re.M
)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", FENCED.sub("", page.read_text()), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def commands():
    for page in PAGES:
        text = page.read_text().replace("\\\n", "")
        code = [*FENCED.findall(text), *re.findall(r"^    .*", FENCED.sub("", text), re.M)]
        yield from COMMAND.findall("\n".join(code))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"`[^`\n]*`", "", FENCED.sub("", page.read_text()))
    for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / file if file else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


def test_the_example_of_a_paged_kernel_is_the_file_that_is_run():
    source = (ROOT / "benchmarks/vllm_paged.py").read_text()
    assert f"```python\n{source}```" in (ROOT / "docs/serving.md").read_text()
    assert source.count("\n") < 15


def test_the_readme_leads_to_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in PAGES[0].read_text()] == []


@pytest.mark.parametrize("command", dict.fromkeys(commands()))
def test_commands_are_accepted(command):
    _, unknown = build_parser().parse_known_args(shlex.split(command))
    assert unknown == []
