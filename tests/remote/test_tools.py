import numpy as np

import workbench as wb


def test_a_cluster_checks_and_times_the_variants_that_nothing_here_can_run(client):
    def double(x: wb.R, y: wb.W):
        y[:] = 2 * x

    def square(x: wb.R, y: wb.W):
        y[:] = x * x

    codelet = wb.codelet(double, target="python").add_variant("python", square, label="wrong")
    with wb.Runtime(cpus=0, devices=[], remote=client):
        first, second = codelet.check(np.arange(4.0), wb.empty(4)).outcomes
        assert (first.variant, first.verdict) == ("python on remote:0", "reference")
        assert list(second.differences[0].where) == [False, True, False, True]
        times = codelet.benchmark(lambda n: (np.ones(n), wb.empty(n)), [8], repeats=1)
        assert list(times.seconds) == ["python on remote:0", "python wrong on remote:0"]
