import time
from xml.etree import ElementTree

import numpy as np
import pytest

import workbench as wb
from workbench.codelets.options import Options


def test_it_times_each_device_and_a_later_runtime_needs_no_trials(accelerator, add):
    result = add.benchmark(lambda n: (1.0, np.zeros(n)), [4096, 64])
    names = ["numba on cpu", f"{accelerator} on {accelerator}:0"]
    sizes = {name: list(times) for name, times in result.seconds.items()}
    assert sizes == {name: [64, 4096] for name in names}
    assert list(result.notes) == ["cuda" if accelerator == "opencl" else "opencl"]
    wb.runtime().close()
    with wb.Runtime(cpus=2, devices=[accelerator]) as runtime:
        plans, y = runtime._executor.plans, wb.register(np.zeros(4096))
        recipe = add._caller.recipe([1.0, y], Options(), runtime._executor)
        candidates = [(plans.nodes[node].make, work) for node, work in recipe.choices.items()]
        assert len(candidates) == 2 and not plans.models.trials(candidates)


def test_each_run_starts_from_the_same_values_and_the_chart_shows_its_time(cpu, tmp_path):
    seen, given = [], np.ones(1)

    @wb.codelet(target="python", label="<a&b>")
    def nap(milliseconds: int, y: wb.RW):
        seen.append(y[0])
        y += 1
        if milliseconds > 20:
            raise ValueError("too long")
        time.sleep(milliseconds / 1000)

    result = nap.benchmark(lambda n: (n, given), [1, 20, 30], repeats=2)
    assert set(seen) == {1} and given[0] == 1
    ((name, times),) = result.seconds.items()
    assert list(times) == [1, 20] and times[1] >= 0.001 and times[20] >= 0.02
    assert "At size 30" in result.notes[name] and "too long" in str(result)
    chart = [line.partition("|")[2] for line in str(result).splitlines() if "|" in line]
    assert "".join(chart).replace(" ", "") == "aa"
    result.save(tmp_path / "chart.svg")
    picture = ElementTree.parse(tmp_path / "chart.svg").getroot()
    (x0, y0), (x1, y1) = (
        map(float, point.split(",")) for point in picture.find("{*}polyline").get("points").split()
    )
    assert x0 < x1 and (y0 >= y1 if times[20] > times[1] else y0 <= y1)
    assert name in "".join(picture.itertext())
    wb.wait()


def test_mistakes_are_named(cpu, add):
    with pytest.raises(TypeError, match="function from a size"):
        add.benchmark(1.0, np.zeros(3))
    with pytest.raises(ValueError, match="positive integers"):
        add.benchmark(lambda n: (1.0, np.zeros(n)), [1e3])
    with pytest.raises(TypeError, match="as a tuple"):
        add.benchmark(np.zeros, [8])
    with pytest.raises(TypeError, match="does not fit"):
        add.benchmark(lambda n: ("a", np.zeros(n)), [8])
    with (
        wb.Runtime(cpus=1, devices=[], debug=True),
        pytest.raises(wb.WorkbenchError, match="debug"),
    ):
        add.benchmark(lambda n: (1.0, np.zeros(n)), [8])
