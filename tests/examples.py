"""Runs the examples of each page that is named on a line of its input, and prints their status.

Each page gets a process of its own. It is forked, since starting afresh takes longer than most
pages do.
"""

import json
import os
import re
import signal
import sys
from pathlib import Path

from IPython.core.interactiveshell import InteractiveShell

import workbench as wb

LONGEST_SECONDS = 240


def run(page, folder):
    signal.alarm(LONGEST_SECONDS)
    os.chdir(folder)
    os.environ["WORKBENCH_MODELS_DIR"] = str(folder / "models")
    with Path("output.txt").open("w") as output:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(output.fileno(), stream.fileno())
    cells = re.findall(r"^```(?:python|c)\n(.*?)^```", page.read_text(), re.M | re.S)
    assert cells
    shell = InteractiveShell.instance()
    for cell in cells:
        shell.run_cell(cell).raise_error()
    wb.wait()


if __name__ == "__main__":
    wb.Runtime(devices=[]).close()  # This loads the engine, but no driver, which could not fork.
    for line in sys.stdin:
        if not (child := os.fork()):
            run(*map(Path, json.loads(line)))
            break
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
