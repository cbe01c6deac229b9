"""A cluster of processes on this machine. It listens on loopback, and lets no other process in."""

import contextlib
import logging
import os
import shutil
import subprocess
import sys
import time

from distributed import Client, SpecCluster

from workbench.basics.forks import temporary_folder
from workbench.devices.cpu import memory_bytes
from workbench.devices.remote import private
from workbench.errors import WorkbenchError

_LOOPBACK = "127.0.0.1"
_PATIENCE_SECONDS = 120
_ONE_THREAD = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")


def start(count: int, cleanup: contextlib.ExitStack) -> Client:
    """Return a client of `count` workers with a thread each. `cleanup` will stop them."""
    folder = str(temporary_folder("workbench-cluster-"))
    cleanup.callback(shutil.rmtree, folder, ignore_errors=True)
    options = {"host": _LOOPBACK, "port": 0, "protocol": private.SCHEME, "dashboard": False}
    cluster = SpecCluster(
        scheduler={"cls": private.Scheduler, "options": options}, silence_logs=logging.CRITICAL
    )
    # It would report a killed worker's connection after `silence_logs` has ended.
    logging.getLogger("distributed.batched").setLevel(logging.WARNING)
    # The runtime closes it. Dask's own handler would hold up the exit of each forked child.
    cluster.shutdown_on_close = False
    cleanup.callback(cluster.close)
    processes: list[subprocess.Popen[bytes]] = []
    cleanup.callback(_stop, processes)
    for index in range(count):
        processes.append(_start_worker(cluster.scheduler_address, index, count, folder))
    client = Client(cluster, set_as_default=False)
    cleanup.callback(client.close)
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while (present := len(client.nthreads())) < count:
        if time.monotonic() > deadline or any(each.poll() is not None for each in processes):
            raise WorkbenchError(
                f"Only {present} of {count} Dask workers have started. Their errors are in this "
                "process's standard error. Ask for fewer, or give `remote=` a cluster of your own."
            )
        time.sleep(0.02)
    return client


def _start_worker(scheduler: str, index: int, count: int, folder: str) -> subprocess.Popen[bytes]:
    """Dask's own way would run the user's script again in each process, and share its Ctrl-C."""
    settings = {
        "name": index,
        "nthreads": 1,
        "host": _LOOPBACK,
        "worker-class": f"{private.__name__}.Worker",
        "memory-limit": memory_bytes() // count,
        "local-directory": folder,
        "death-timeout": _PATIENCE_SECONDS,
    }
    command = [sys.executable, "-m", "distributed.cli.dask_worker", scheduler]
    command += ["--no-nanny", "--no-dashboard", *(f"--{k}={v}" for k, v in settings.items())]
    environment = {
        **os.environ,
        **dict.fromkeys(_ONE_THREAD, "1"),
        "PYTHONPATH": os.pathsep.join(filter(None, sys.path)),
        "PYTHONUNBUFFERED": "1",
        "DASK_LOGGING__DISTRIBUTED": "error",
        # It samples every thread's stack a hundred times a second, for a dashboard.
        "DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "False",
    }
    process = subprocess.Popen(
        command, env=environment, stdin=subprocess.PIPE, start_new_session=True
    )
    assert process.stdin
    with process.stdin as pipe:
        pipe.write(f"{private.key.hex()}\n".encode())
    return process


def _stop(processes: list[subprocess.Popen[bytes]]) -> None:
    for process in processes:
        process.kill()
    for process in processes:
        process.wait()
