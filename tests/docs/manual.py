"""The manual's pages, read as Markdown: their code blocks, commands, tables and links."""

import re
import shlex
from dataclasses import dataclass, field
from itertools import pairwise

import yaml
from markdown_it import MarkdownIt

from tests.support.programs import CHECKOUT

_CALL = re.compile(r"(?:^(?:\w+=\S+ )*|\| |\$\()gatekeeper ((?:'[^']*'|[^'|>&)])*)")


@dataclass
class Command:
    text: str
    shown: list = field(default_factory=list)  # the output that the page gives for it

    @property
    def calls(self):
        """The arguments of each call of gatekeeper in it."""
        return [shlex.split(c.replace("\\\n", ""), comments=True) for c in _CALL.findall(self.text)]


class Page:
    def __init__(self, path):
        self.path, self.name = path, path.stem
        self.text = path.read_text()
        self._tokens = MarkdownIt("commonmark").enable("table").parse(self.text)
        self._inline = [child for token in self._tokens for child in token.children or ()]

    def __repr__(self):
        return self.name

    def blocks(self, *languages):
        return [t.content for t in self._tokens if t.type == "fence" and t.info in languages]

    @property
    def languages(self):
        """What each code block is marked as."""
        return {t.info for t in self._tokens if t.type in ("fence", "code_block")}

    @property
    def spans(self):
        return [token.content for token in self._inline if token.type == "code_inline"]

    @property
    def links(self):
        kinds = "link_open", "image"
        return [t.attrGet("href") or t.attrGet("src") for t in self._inline if t.type in kinds]

    @property
    def anchors(self):
        titles = [b.content for a, b in pairwise(self._tokens) if a.type == "heading_open"]
        return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}

    def table(self, *header):
        """The rows of the one table whose header starts with these cells."""
        tables = []
        for before, token in pairwise(self._tokens):
            if token.type == "table_open":
                tables.append([])
            elif token.type == "tr_open":
                tables[-1].append([])
            elif before.type in ("th_open", "td_open"):
                tables[-1][-1].append(token.content)
        [rows] = [rows[1:] for rows in tables if tuple(rows[0][: len(header)]) == header]
        return rows

    @property
    def commands(self):
        found = []
        for token in self._tokens:
            if token.type == "fence" and token.info in ("sh", "console"):
                found += _commands(token.content, prompt="$ " if token.info == "console" else "")
        return found

    @property
    def examples(self):
        """All that a reader could run, apart from policies."""
        foreign = [block for block in self.blocks("yaml") if not is_policy(block)]
        return [command.text for command in self.commands] + self.blocks("python") + foreign


def is_policy(block):
    """Not a workflow, nor pre-commit's settings."""
    return not {"jobs", "repos"} & set(yaml.safe_load(block))


def _commands(block, prompt):
    found = []
    for line in block.splitlines():
        if found and _unfinished(found[-1].text):
            found[-1].text += "\n" + line
        elif not line.startswith(prompt):
            found[-1].shown.append(line)
        elif line and not line.startswith("#"):
            found.append(Command(line.removeprefix(prompt)))
    return found


def _unfinished(text):
    try:
        shlex.split(text, comments=True)
    except ValueError:  # an open quote, or a final backslash
        return True
    return False


_FILES = [CHECKOUT / "README.md", CHECKOUT / "SECURITY.md", *sorted(CHECKOUT.glob("docs/**/*.md"))]
PAGES = {path.stem: Page(path) for path in _FILES}
assert len(PAGES) == len(_FILES), "two pages have the same name"
CHANGELOG = Page(CHECKOUT / "CHANGELOG.md")


def documented(start):
    """The manual's one command or Python block that starts so, for a test that runs it.

    test_coverage.py finds these calls in the source, so write `start` as a literal.
    """
    [text] = {text for page in PAGES.values() for text in page.examples if text.startswith(start)}
    return text
