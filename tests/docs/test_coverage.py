"""Nothing in the manual's code blocks goes untested.

A policy is run by test_policies.py, and a command on a page that has a scene by test_commands.py.
For anything else, some test takes its text from the manual with `documented`, or it is in NOT_RUN.
"""

import ast
from functools import cache

import pytest

from tests.docs.manual import PAGES
from tests.docs.scenes import SCENES
from tests.support.programs import CHECKOUT

# How it starts, and why no test runs it.
NOT_RUN = {
    "make test": "it is what runs this test",
    "make test-all": "it runs this test too",
    "deploy/haproxy/restart-replica": "it needs other hosts; tests/fleet runs the script",
    "on: pull_request": "it needs GitHub's runners; tests/policy runs the Action's script",
    "repos:": "pre-commit would install from the repository's URL; test_policies.py checks the ids",
}


@cache
def taken_by_tests():
    sources = (path.read_text() for path in CHECKOUT.glob("tests/**/*.py"))
    return tuple(
        node.args[0].value
        for source in sources
        if "documented(" in source
        for node in ast.walk(ast.parse(source))
        if isinstance(node, ast.Call)
        and getattr(node.func, "id", None) == "documented"
        and isinstance(node.args[0], ast.Constant)
    )


@pytest.mark.parametrize("page", PAGES.values(), ids=repr)
def test_each_example_is_run_or_has_a_reason_not_to_be(page):
    typed = [command.text for command in page.commands] if page.name in SCENES else []
    rest = [text for text in page.examples if text not in typed]
    assert not [text for text in rest if not text.startswith((*taken_by_tests(), *NOT_RUN))]


@pytest.mark.parametrize("page", PAGES.values(), ids=repr)
def test_no_command_hides_in_a_block_that_is_not_read(page):
    assert page.languages <= {"sh", "console", "python", "yaml", "json", "text"}
    lines = [line for block in page.blocks("text") for line in block.splitlines()]
    assert not [line for line in lines if line.startswith(("$ ", "gatekeeper ", "make "))]


@pytest.mark.parametrize("start", NOT_RUN)
def test_a_reason_is_still_needed(start):
    assert any(text.startswith(start) for page in PAGES.values() for text in page.examples)
    assert start not in taken_by_tests()
