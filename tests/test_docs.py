"""Runs the manual: each page's Python blocks, in order, in one namespace and an empty folder.

A fence with title="a/file.ext" is written to that file first. One with title="fragment" needs a
key or a server, and is only compiled. A fence with title="output" must match what the block
before it printed.
"""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("plugins/*/README.md")]
FENCE = re.compile(r'^```(\w*)(?: title="([^"]+)")?\n(.*?)^```$', re.MULTILINE | re.DOTALL)
RUNNER = """
import ast, asyncio, contextlib, inspect, io, pathlib, sys, types

async def main(page, fences):
    module = sys.modules["page"] = types.ModuleType("page")
    printed = io.StringIO()
    for line, language, title, text in fences:
        if title == "output":
            assert printed.getvalue() == text, f"{page}:{line}: it printed\\n{printed.getvalue()}"
        elif title and title != "fragment":
            pathlib.Path(title).parent.mkdir(parents=True, exist_ok=True)
            pathlib.Path(title).write_text(text, encoding="utf-8")
        if language == "python":
            code = compile("\\n" * line + text, page, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
            if not title:
                with contextlib.redirect_stdout(printed := io.StringIO()):
                    if inspect.iscoroutine(work := eval(code, vars(module))):
                        await work

asyncio.run(main(*ast.literal_eval(sys.stdin.read())))
"""


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def fences_of(page):
    text = page.read_text(encoding="utf-8")
    return [(text.count("\n", 0, m.start()) + 1, *m.groups()) for m in FENCE.finditer(text)]


@pytest.mark.parametrize(
    "page", sorted(p for p in PAGES if any(f[1] == "python" for f in fences_of(p))), ids=name_of
)
def test_the_examples_run(page, tmp_path):
    done = subprocess.run(
        [sys.executable, "-X", "utf8", "-c", RUNNER],
        input=repr((str(page), fences_of(page))),
        cwd=tmp_path,
        capture_output=True,
        encoding="utf-8",
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", sorted({*PAGES, *ROOT.glob("docs/examples/*/*.md")}), ids=name_of)
def test_links_lead_somewhere(page):
    prose = FENCE.sub("", page.read_text(encoding="utf-8"))
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)(?:#([^)]*))?\)", prose):
        file = page.parent / target if target else page
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text(encoding="utf-8"), re.MULTILINE)
            slugs = [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
            assert anchor in slugs, f"{target}#{anchor}"


def test_generated_pages_are_current():
    for page, text in runpy.run_path(str(ROOT / "docs/generate.py"))["pages"]().items():
        assert page.read_text(encoding="utf-8") == text, "Run: python docs/generate.py"
