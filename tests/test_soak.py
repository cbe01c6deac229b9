"""`soak.py` under real interrupts. `--soak-seconds 600 -s` makes it long, and shows its figures."""

import json
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.conftest import require

# After each action a thread rests for this share of the time that it took.
REST = 0.3
MOST_OBJECTS = {"NumbaVariant": 16, "CVariant": 16, "Store": 10, "TaskError": 30, "Graph": 0}
MORE_BLOCKS, MORE_BYTES = 3000, 16 * 2**20


def soak(limit, seconds, folder):
    """Return the measurements after each stage, and the totals."""
    output, errors, chance = folder / "output", folder / "errors", random.Random(0)
    command = [sys.executable, "-m", "tests.soak", limit, str(seconds), "0", str(REST)]
    with (
        output.open("w") as out,
        errors.open("w") as err,
        subprocess.Popen(command, stdout=out, stderr=err, cwd=Path(__file__).parents[1]) as process,
    ):
        try:
            while process.poll() is None:
                time.sleep(chance.uniform(0, 0.1))
                if output.stat().st_size:
                    process.send_signal(signal.SIGINT)
        finally:
            process.kill()
    assert (process.returncode, errors.read_text()) == (0, ""), errors.read_text()
    *stages, totals = map(json.loads, output.read_text().splitlines()[1:])
    return stages, totals


@pytest.mark.timeout(0)  # The program ends itself if a stage hangs.
@pytest.mark.parametrize(("limit", "share"), [("device", 0.75), ("host", 0.25)])
def test_a_soak_ends_with_right_results_flat_memory_and_no_thread(limit, share, request, tmp_path):
    require("opencl")
    stages, totals = soak(limit, share * request.config.getoption("--soak-seconds"), tmp_path)
    kept = [stage.pop("objects") for stage in stages]
    print(*stages, totals, sep="\n")
    assert totals["interrupts"] and totals["evictions"]
    assert totals["threads"] == ["MainThread"]
    for kind, most in MOST_OBJECTS.items():
        assert kept[-1].get(kind, 0) <= most, kind
    early, last = stages[len(stages) // 4], stages[-1]
    assert last["blocks"] < early["blocks"] + MORE_BLOCKS
    assert last["resident"] < early["resident"] + MORE_BYTES
    # The spill file is open only while it is in use, and some threads start at their first.
    # Saving the models opens two files for a moment.
    assert min(stage["files"] for stage in stages[-2:]) <= early["files"] + 1
    assert last["threads"] <= early["threads"] + 2
