"""Every `python` and `sh` block of the manual runs, page by page, in an empty folder."""

import os
import re
import shlex
import shutil
import subprocess
import sysconfig
from pathlib import Path

import pytest

from narrowcast.cli import declared
from narrowcast.cli.parser import Parser
from tests.support.platforms import posix_only

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
BLOCK = re.compile(r"^```(python|sh)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
ORACLE = re.compile(r"^(?:import|from) (faiss|torch|usearch)", re.MULTILINE)
TRANSCRIBED = re.compile(r"^\$ narrowcast (.*)", re.MULTILINE)


def page_name(page):
    return str(page.relative_to(ROOT))


@posix_only
@pytest.mark.parametrize(
    "page", [p for p in PAGES if BLOCK.search(p.read_text("utf-8"))], ids=page_name
)
def test_examples_run(page, tmp_path, monkeypatch):
    for package in ORACLE.findall(page.read_text("utf-8")):
        pytest.importorskip(package)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", sysconfig.get_path("scripts"), prepend=os.pathsep)
    namespace = {"__name__": "__main__"}
    for language, code in BLOCK.findall(page.read_text("utf-8")):
        if language == "python":
            exec(compile(code, page_name(page), "exec"), namespace)
        elif re.search(r"^cc ", code, re.MULTILINE) and not shutil.which("cc"):
            pytest.skip("This page needs a C compiler.")
        else:
            done = subprocess.run(["bash", "-e", "-c", code], capture_output=True, text=True)
            assert done.returncode == 0, f"{code}\n{done.stderr}"


@pytest.mark.parametrize(
    "line",
    sorted({line for page in PAGES for line in TRANSCRIBED.findall(page.read_text("utf-8"))}),
)
def test_commands_that_need_real_data_still_parse(line):
    name, *words = shlex.split(line, comments=True)
    assert Parser(name, declared(name)).parse(words)


@pytest.mark.parametrize("page", PAGES, ids=page_name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:|#)([^)#\s]+)", BLOCK.sub("", page.read_text("utf-8")))
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_the_architecture_names_only_modules_that_exist():
    named = re.findall(r"`([\w/]+\.py)`", (ROOT / "docs/architecture.md").read_text("utf-8"))
    modules = [each for folder in ("src", "tests") for each in (ROOT / folder).rglob("*.py")]
    assert named
    assert [name for name in named if not any(each.match(name) for each in modules)] == []
