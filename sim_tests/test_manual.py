"""Each page's snippets run in order, in one folder, as a reader would type them.

A fence marked `sh long` holds commands that take many minutes, install something or need a GPU.
Those are checked as far as they can be without running them.
"""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import weftcore as wc
from support.manual import PAGES, ROOT, furnish, snippets
from weftcore.cli import _parser, main

every_page = pytest.mark.parametrize("page", PAGES, ids=[page.name for page in PAGES])


def shell(*command, text=None):
    result = subprocess.run(command, input=text, capture_output=True, text=True)
    assert result.returncode == 0, f"{text}\n{result.stdout}{result.stderr}"


def is_example_on_an_earlier_page(page, text):
    earlier = [snippet.text for other in PAGES[: PAGES.index(page)] for snippet in snippets(other)]
    return text.startswith("python docs/examples/") and text in earlier


@pytest.mark.thorough
@every_page
def test_snippets_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.syspath_prepend(tmp_path)
    furnish(tmp_path)
    names = {"__name__": "manual"}
    for language, line, text in snippets(page):
        match language:
            case "python":
                before = set(names)
                exec(compile("\n" * line + text, page, "exec"), names)
                for name in set(names) - before:
                    if name.startswith("test_"):
                        names[name]()
            case "sh" if is_example_on_an_earlier_page(page, text):
                pass
            case "sh":
                shell("bash", "-eo", "pipefail", "-c", text)
            case "c":
                shell(*["cc", "-std=c99", "-Wall", "-Werror", "-I.", "-xc", "-c", "-"], text=text)
            case "toml":
                Path("snippet.toml").write_text(text)
                wc.Config.load("snippet.toml")
            case "diff":
                assert page.name == "contributing.md", "test_contributing.py applies only that one"
            case _:
                assert language == "sh long", f"nothing runs the {language} at line {line}"


def test_the_readme_shows_the_real_output(capsys):
    shown = re.search(r"^```\n(Layer.*?)^```", PAGES[0].read_text(), re.MULTILINE | re.DOTALL)[1]
    assert main(["run"]) == 0
    printed = [line.rstrip() for line in capsys.readouterr().out.splitlines()]
    assert [line for line in shown.splitlines() if line not in printed] == ["…"]


@every_page
def test_long_commands_are_well_formed(page):
    for snippet in snippets(page):
        if snippet.language == "sh long":
            shell("bash", "-n", text=snippet.text)
            text = snippet.text.replace("\\\n", " ")
            for arguments in re.findall(r"(?:^|\s)weftcore ([^;&|#\n]*)", text):
                _parser().parse_args(shlex.split(arguments))
            for path in re.findall(r"\b(?:docs|sim_tests|tools)/[\w./-]+", text):
                assert (ROOT / path).exists(), path


@every_page
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!\w+://)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"^\| \[.*\]\(docs/(.*\.md)\)", PAGES[0].read_text(), re.MULTILINE))
    assert listed == {page.name for page in PAGES[1:]}
