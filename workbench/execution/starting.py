"""Telling the user why the first runtime on a machine takes a while to start."""

from workbench.basics.meters import Meter, open_meter
from workbench.engine.binding import load


def load_engine() -> None:
    meter: Meter | None = None
    outcome = "The engine was not compiled."

    def report(share: float) -> None:
        nonlocal meter
        if meter := meter or open_meter():
            meter.show("Compiling the engine, which takes half a minute, once", share)

    try:
        load(report)
        outcome = "Compiled the engine."
    finally:
        if meter:
            meter.close(outcome)
