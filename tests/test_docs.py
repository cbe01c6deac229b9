"""The examples in the README and the manual run as they are written."""

import json
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [
    "README.md",
    *(f"docs/{p.name}" for p in sorted(ROOT.glob("docs/*.md")) if "```python" in p.read_text()),
]


@pytest.fixture(scope="module")
def examples():
    command, pipe = [sys.executable, "-m", "tests.examples"], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, cwd=ROOT) as process:
        yield process


@pytest.mark.parametrize("page", PAGES)
def test_the_examples_run(page, examples, tmp_path):
    print(json.dumps([str(ROOT / page), str(tmp_path)]), file=examples.stdin, flush=True)
    assert int(examples.stdout.readline()) == 0, (tmp_path / "output.txt").read_text()


def test_the_reference_is_what_the_docstrings_say():
    expected = runpy.run_path(str(ROOT / "docs/reference.py"))["page"]()
    assert (ROOT / "docs/reference.md").read_text() == expected, "Run `python docs/reference.py`."


def test_every_link_leads_to_a_file_and_a_heading():
    broken = []
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for name, anchor in re.findall(r"\]\((?!\w+:)([\w./-]*)#?([\w-]*)\)", page.read_text()):
            target = page.parent / name if name else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {name}#{anchor}")
    assert not broken


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}
