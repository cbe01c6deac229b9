"""The examples in the README and the manual run as they are written."""

import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [
    "README.md",
    *(f"docs/{p.name}" for p in sorted(ROOT.glob("docs/*.md")) if "```python" in p.read_text()),
]


@pytest.mark.parametrize("page", PAGES)
def test_the_examples_run(page, script, tmp_path):
    cells = re.findall(r"^```(?:python|c)\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)
    assert cells
    result = script(f"""
        import os
        from IPython.core.interactiveshell import InteractiveShell
        os.chdir({str(tmp_path)!r})
        shell = InteractiveShell.instance()
        for cell in {cells!r}:
            shell.run_cell(cell).raise_error()
        wb.wait()
    """)
    assert result.returncode == 0, result.stdout + result.stderr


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
