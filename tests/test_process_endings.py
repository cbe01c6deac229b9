"""A process neither dies, nor hangs, nor ends as if all were well when it is not."""

import asyncio

import numpy as np

import workbench as wb


def test_unseen_failures_and_unfinished_work_in_a_script_and_its_children(script, tmp_path):
    done = script(f"""
        import multiprocessing, pathlib
        folder = pathlib.Path({str(tmp_path)!r})

        @wb.codelet(target="python")
        def add_one(fails, y: wb.RW):
            assert not fails
            y += 1

        def work(fails):
            wb.Runtime(cpus=1, devices=[])
            for tile in wb.register(np.load(folder / "a.npy", mmap_mode="r+")).tiles(2):
                add_one(fails, tile)

        np.save(folder / "a.npy", np.zeros((4, 4)))
        for fails in (False, True):
            child = multiprocessing.get_context("fork").Process(target=work, args=[fails])
            child.start(), child.join()
            print(child.exitcode, np.load(folder / "a.npy").min())
        unclosed = open(folder / "log", "w")
        unclosed.write("kept")
        work(True)
    """)
    assert done.stdout == "0 1.0\n1 1.0\n"
    assert done.returncode == 1 and done.stderr.count("TaskError: 4 tasks failed") == 2
    assert (tmp_path / "log").read_text() == "kept"


def test_tracemalloc_and_numbas_own_thread_pool_stop_nothing(script):
    source = """
        import numba, tracemalloc

        @numba.njit(parallel=True, nogil=True)
        def total(x):
            result = 0.0
            for i in numba.prange(x.size):
                result += np.sqrt(x[i])
            return result

        @wb.codelet(target="python")
        def step(x: wb.R, y: wb.RW):
            y += total(x)

        total(np.frombuffer(bytes(8)))
        with wb.Runtime(cpus=3, devices=[]):
            x, y = wb.register(np.ones(10**6)), wb.register(np.zeros((2, 64)))
            tracemalloc.start()
            for _ in range(4):
                for column in y.tiles((2, 1)):
                    step(x, column)
                wb.wait()
            print(numba.threading_layer(), set(y.read().flat) == {4e6})
    """
    done = script(source, timeout=60, NUMBA_THREADING_LAYER="workqueue")
    assert done.stdout == "workqueue True\n", done.stderr


def test_asyncio_waits_for_tasks(cpu, gate):
    @wb.codelet(target="python")
    def invert(y: wb.RW):
        y[0] = 1 / int(y[0])

    async def main():
        slow = gate.hold(wb.register(np.zeros(1)))
        good, bad = (invert(wb.register(np.full(1, value))) for value in (2.0, 0.0))
        assert await asyncio.wait([slow], timeout=0.01) == (set(), {slow})
        done, _ = await asyncio.wait([slow, bad], return_when=asyncio.FIRST_EXCEPTION)
        assert done == {bad} and isinstance(bad.exception().__cause__, ZeroDivisionError)
        asyncio.get_running_loop().call_later(0.01, gate.open)
        assert await asyncio.wait([slow, good]) == ({slow, good}, set())
        assert good.exception() is None and not good.cancelled()

    asyncio.run(main())
