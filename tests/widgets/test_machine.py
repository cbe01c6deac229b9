import pytest

from workbench.traces.trace import Outcome
from workbench.ui.views.machine import machine_at
from workbench.ui.views.machine_index import Progress
from workbench.ui.views.scene import Scene

from .traces import NAN, make_trace, task


def nodes_at(trace, time):
    return machine_at(Scene(trace), time, smoothing=1.0)["nodes"]


def links_at(trace, time, smoothing):
    return machine_at(Scene(trace), time, smoothing=smoothing)["links"]


@pytest.mark.parametrize(
    ("time", "expected"),
    [
        (0.5, {"pending": 3}),
        (1.0, {"pending": 2, "running": 1}),
        (2.5, {"pending": 1, "running": 1, "done": 1}),
        (3.5, {"pending": 2, "done": 1, "failed": 1}),
        (5.0, {"pending": 1, "running": 1, "done": 1, "failed": 1, "cancelled": 1}),
    ],
)
def test_tasks_are_counted_as_they_were_at_that_time(time, expected):
    trace = make_trace(
        5.0,
        [
            task(1, 2),
            task(2, 3, outcome=Outcome.FAILED, submitted=NAN),
            task(NAN, NAN, worker=-1, outcome=Outcome.PENDING),
            task(4, NAN, outcome=Outcome.RUNNING, submitted=3.2),
            task(NAN, NAN, worker=-1, outcome=Outcome.CANCELLED, submitted=4.5),
            task(0, 1, codelet=-1),
        ],
    )
    assert {
        name: count for name, count in Progress(trace).counts(time).items() if count
    } == expected


def test_a_node_holds_what_was_allocated_and_not_yet_freed():
    trace = make_trace(
        4.0,
        allocations=[(0, 0, 0, 256), (1, 1, 1, 4), (2, 1, 0, 64), (2, 1, 0, 64), (3, 1, 0, -128)],
    )

    def held(time):
        return [
            (node["used"], [(each["name"], each["bytes"]) for each in node["contents"]])
            for node in nodes_at(trace, time)
        ]

    assert held(0) == [(256, [("x", 256)]), (0, []), (0, [])]
    assert held(2)[1] == (132, [("x", 128), ("y", 4)])
    assert held(3)[1] == (4, [("y", 4)])
    assert nodes_at(trace, 0)[0]["contents"][0]["detail"] == "4 × 8 float64"


def test_the_smallest_of_many_arrays_are_summed():
    trace = make_trace(1.0, allocations=[(0, 0, array, 10 * array) for array in range(2, 10)])
    contents = nodes_at(trace, 1)[0]["contents"]
    assert [(each["name"], each["bytes"]) for each in contents] == [
        ("array 9", 90),
        ("array 8", 80),
        ("array 7", 70),
        ("array 6", 60),
        ("4 more arrays", 50 + 40 + 30 + 20),
    ]


def test_a_link_counts_finished_transfers_and_prorates_its_traffic():
    trace = make_trace(
        10.0,
        transfers=[
            (0, 0, 1, 1000, 0.0, 1.0),  # Before the two seconds that are averaged.
            (0, 0, 1, 400, 2.0, 4.0),  # Half inside them.
            (0, 0, 1, 30, 4.0, 4.0),
            (0, 0, 1, 800, 4.0, 8.0),  # A quarter inside them.
            (0, 0, 1, 9000, 6.0, 7.0),
            (0, 1, 2, 50, 4.5, NAN),
            (0, 1, 0, 50, NAN, NAN),
        ],
    )
    links = {(link.pop("source"), link.pop("target")): link for link in links_at(trace, 5.0, 2.0)}
    unused = {"count": 0, "bytes": 0, "moving": 0, "rate": 0}
    assert links == {
        (0, 1): {"count": 3, "bytes": 1430, "moving": 1, "rate": (200 + 30 + 200) / 2},
        (1, 0): unused,
        (0, 2): unused,
        (2, 0): unused,
        (1, 2): unused | {"moving": 1},
    }
