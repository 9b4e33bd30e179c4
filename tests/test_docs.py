"""Every link in the manual leads somewhere, and every command line in it is one that the command takes."""

import argparse
import importlib
import re
import shlex

import pytest

from support import ROOT
from triton_compat.cli.main import COMMANDS

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def anchors(page):
    titles = re.findall(r"^#+ (.+)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links(page):
    broken, links = [], re.findall(r"\]\((?!https:|\.\.\.)([^)#]*)#?([^)]*)\)", page.read_text())
    assert links or page.name != "README.md"
    for path, anchor in links:
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(f"{path}#{anchor}")
    assert broken == []


def shown(name):
    """Return the arguments of each example of this command, up to any `--`."""
    text = "".join(page.read_text() for page in PAGES)
    lines = re.findall(rf"^(?:\$ |\w+=\S+ )*triton-compat {name} (.*?)(?:(?<!\S)(?:-- |2>).*)?$", text, re.MULTILINE)
    return [shlex.split(line, comments=True) for line in lines]


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_has_examples_that_it_accepts(name):
    parser = argparse.ArgumentParser(allow_abbrev=False)
    importlib.import_module(f"triton_compat.cli.{name}").configure(parser)
    assert shown(name)
    for words in shown(name):
        parser.parse_intermixed_args(words)
