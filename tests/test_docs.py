"""The examples in the README and the manual run as they are written."""

import re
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
