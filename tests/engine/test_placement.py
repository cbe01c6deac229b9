"""Where an iteration runs, on a machine whose times are known. A transfer takes a millisecond."""

import pytest

from tests.simulation.paper import machine, spans, task, trace

ROUNDS = 40


def workers_of(folder, **durations):
    """Return where the tasks `a` and `b` of the later rounds run, and the number of transfers."""
    records = [
        task(job, after=[job - 1] * (job > 1), name="ba"[job % 2], uses={1: "RW"})
        for job in range(1, 2 * ROUNDS + 1)
    ]
    run = trace(folder, *records).simulate(machine=machine(folder, **durations))
    later = {job: worker for job, (worker, _, _) in spans(run).items() if job > ROUNDS // 2}
    kinds = [{w[:-2] for job, w in later.items() if job % 2 == odd} for odd in (1, 0)]
    return *kinds, len(run.transfers)


@pytest.mark.parametrize(
    ("durations", "side"),
    [
        ({"cpu_a": 2, "cuda_a": 1, "cpu_b": 1, "cuda_b": 2.5}, "cpu"),
        ({"cpu_a": 2.5, "cuda_a": 1, "cpu_b": 1, "cuda_b": 2}, "cuda"),
        # No one task gains as much as its transfer takes.
        ({"cpu_a": 0.3, "cuda_a": 0.1, "cpu_b": 0.3, "cuda_b": 0.1}, "cuda"),
    ],
)
def test_an_iteration_takes_the_side_that_suits_it_as_a_whole(tmp_path, durations, side):
    a, b, transfers = workers_of(tmp_path, **durations)
    assert a == b == {side}
    assert transfers <= 6


def test_it_is_split_where_each_task_gains_more_than_the_round_trip(tmp_path):
    a, b, _ = workers_of(tmp_path, cpu_a=50, cuda_a=1, cpu_b=1, cuda_b=50)
    assert (a, b) == ({"cuda"}, {"cpu"})
