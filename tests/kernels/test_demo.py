import json

import numpy as np
import pytest

from workbench.kernels import demo
from workbench.ui.cli import main


def test_the_demo_agrees_with_scipy_and_uses_the_device(accelerator, capsys):
    assert main(["demo", "--readings", "1700", "--devices", accelerator, "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result["log_likelihood"] == pytest.approx(result["scipy_log_likelihood"], rel=1e-8)
    assert result["tasks_by_worker"][f"{accelerator}:0"] > 0
    assert result["bytes_transferred"] > 0


def test_the_demo_runs_on_the_cpu_alone():
    result = demo.run(600, [])
    assert result.relative_difference < 1e-8
    assert result.bytes_transferred == 0
    assert f"log-likelihood  {result.log_likelihood:.6f}" in str(result)


@pytest.mark.parametrize("readings", [0, 20_000])
def test_the_demo_says_how_many_readings_there_are(readings):
    with pytest.raises(ValueError, match="from 1 to 19226"):
        demo.run(readings, [])


def test_the_temperatures_are_in_order_and_half_an_hour_apart():
    days, celsius = demo.temperatures()
    assert days.shape == celsius.shape == (19_226,)
    assert (np.diff(days) >= 0).all()
    assert np.median(np.diff(days)) == pytest.approx(1 / 48)
