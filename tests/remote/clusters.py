"""Real Dask clusters for tests, wholly in processes of their own and on loopback."""

import contextlib
import json
import os
import subprocess
import sys
import time

from distributed import Client

_LOCAL = ["--host=127.0.0.1", "--dashboard-address=127.0.0.1:0", "--no-dashboard"]


def _start(program, *arguments):
    environment = {**os.environ, "DASK_LOGGING__DISTRIBUTED": "error", "OPENBLAS_NUM_THREADS": "1"}
    command = [sys.executable, "-m", f"distributed.cli.dask_{program}", *_LOCAL, *arguments]
    return subprocess.Popen(command, env=environment)


@contextlib.contextmanager
def running(folder, workers=2, threads=2):
    """Yield the address of a scheduler that has these workers."""
    file = folder / "scheduler.json"
    processes = [_start("scheduler", "--port=0", f"--scheduler-file={file}")]
    try:
        for name in range(workers):
            settings = [f"--nthreads={threads}", f"--name={name}", f"--local-directory={folder}"]
            processes.append(_start("worker", f"--scheduler-file={file}", "--no-nanny", *settings))
        while not (file.exists() and file.read_text().endswith("}")):
            assert processes[0].poll() is None
            time.sleep(0.05)
        address = json.loads(file.read_text())["address"]
        with Client(address, set_as_default=False) as client:
            client.wait_for_workers(workers, timeout=120)
        yield address
    finally:
        for process in processes:
            process.kill()
            process.wait()
