"""When a remote node is lost, all peers stop, so that recovery finds nothing under way.

Any order may hang on the lost node by way of others, and finding which would save little. So each
peer drops all that it has not begun. Kernels that are running go on.
"""

from __future__ import annotations

from workbench.engine.constants import Action, Halt, Letter, Stage
from workbench.engine.mail import post
from workbench.engine.memory.operations import append, is_pending
from workbench.engine.network.frames import NOTEBOOK, Progress, Topic
from workbench.engine.network.orders import end_order, last_peer
from workbench.engine.network.peers import peer_at, tell
from workbench.engine.network.records import Network
from workbench.engine.records import Engine, Operation
from workbench.engine.scheduling.landing import end_kernel
from workbench.engine.settling import settle
from workbench.engine.sync import wake_network


def ask_to_halt(engine: Engine) -> None:
    engine.halt = Halt.SENT if engine.halt >= Halt.SENT else Halt.WANTED
    wake_network(engine)


def _is_sent(engine: Engine, it: Operation) -> bool:
    return it.queue == engine.network and it.stage == Stage.TAKEN and it.mark != 0


def _end_the_unreported(network: Network) -> None:
    """What another has followed has ended, though its report was lost. It cannot be done again."""
    engine, it = network.engine, network.engine.operations.last
    while it:
        if it.queue == engine.network and (it.stage == Stage.ENDED or it.progress):
            for awaited in it.after:
                earlier = awaited.operation
                is_sent = is_pending(awaited) and _is_sent(engine, earlier)
                if is_sent and earlier.progress != Progress.HELD:
                    end_order(network, earlier, earlier.earliest, earlier.earliest, 0)
        it = it.previous
    settle(engine)


def _give_up_the_rest(network: Network) -> None:
    """A kernel that was running may be what has killed its worker, before it could report."""
    engine, it = network.engine, network.engine.operations.first
    while it:
        if _is_sent(engine, it) and it.progress != Progress.HELD:
            is_gone = peer_at(network, last_peer(it)).is_gone
            if is_gone and it.action == Action.LAUNCH and not it.unlanded:
                is_likely = it.node.suspects < it.node.workers
                it.task.losses += is_likely or it.progress == Progress.BEGUN
                it.node.suspects += 1
            if is_gone or it.progress != Progress.BEGUN:
                it.mark, it.node.flying = 0, it.node.flying - 1
        it = it.next


def go_on_halting(network: Network) -> None:
    engine, peer, is_awaited = network.engine, network.first, False
    while peer:
        if engine.halt == Halt.WANTED and (peer.output or peer.index == NOTEBOOK):
            peer.is_halting = True
            tell(network, peer.index, Topic.HALT, 0)
        is_awaited |= peer.is_halting and not peer.is_gone
        peer = peer.next
    engine.halt = Halt.SENT
    if not is_awaited:
        _end_the_unreported(network)
        _give_up_the_rest(network)
        engine.halt = Halt.DONE
        post(engine, Letter.SUNK, 0, 0)


def recall(engine: Engine) -> None:
    """Let all that was dropped or never sent count as not yet issued, for recovery to take back."""
    if not engine.halt:
        return
    engine.halt, engine.network.first, it = Halt.NONE, Operation(0), engine.operations.first
    while it:
        is_due = it.stage == Stage.ISSUED or (it.stage == Stage.TAKEN and not it.mark)
        if it.queue == engine.network and is_due:
            if it.action == Action.LAUNCH:
                end_kernel(engine, it.node)
            if it.action == Action.FREE and not it.node.is_sinking:
                append(engine.network, it)
            else:
                it.stage = Stage.PLANNED
        it = it.next
    wake_network(engine)
