"""Every Python block of the README and the manual is a program that runs, and no link is dead."""

import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from loopback import PATIENCE

ROOT = Path(__file__).parents[3]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]
BLOCK = re.compile(r"^( *)```python\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)


def blocks():
    for page in PAGES:
        text = page.read_text(encoding="utf-8")
        for block in BLOCK.finditer(text):
            line = text.count("\n", 0, block.start()) + 1
            # Padded, so that a traceback's line numbers are the page's.
            program = "\n" * line + textwrap.dedent(block[2])
            yield pytest.param(program, id=f"{page.relative_to(ROOT)}:{line}")


def test_there_are_blocks_to_run():
    assert list(blocks())


@pytest.mark.parametrize("program", list(blocks()))
def test_block_runs(program, tmp_path):
    (tmp_path / "block.py").write_text(program, encoding="utf-8")
    subprocess.run([sys.executable, "block.py"], cwd=tmp_path, check=True, timeout=PATIENCE)


def prose(page):
    return re.sub(r"(?ms)^```.*?^```", "", page.read_text(encoding="utf-8"))


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / file if file else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)
