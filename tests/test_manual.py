"""The manual's links lead somewhere, and its commands have flags that exist."""

import importlib
import re
import shlex

import pytest

from tests import support

PAGES = sorted([*support.ROOT.glob("*.md"), *support.ROOT.glob("docs/**/*.md")])
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda x: str(x.relative_to(support.ROOT)))


def without_code(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def anchors(page):
    titles = re.findall(r"^#+ (.*)", without_code(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def leads_somewhere(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


@each_page
def test_every_link_leads_to_a_page_and_a_heading(page):
    links = re.findall(r"\]\((?!https?:)([^)\s]+)\)", without_code(page))
    assert [link for link in links if not leads_somewhere(page, link)] == []


def test_every_command_passes_its_scripts_check_of_the_flags():
    text = "\n".join(page.read_text() for page in PAGES).replace("\\\n", " ")
    commands = re.findall(r"^python (\w+)\.py (.*)", text, re.MULTILINE)
    assert len(commands) > 40
    for script, flags in commands:
        with pytest.raises(SystemExit) as stop:
            importlib.import_module(script).main([*shlex.split(flags), "--only_check_args"])
        assert stop.value.code == 0, flags
