"""The kinds of fault.  Each begins its scene, strikes, and notes what harm that may do.

They reach only the rig's own processes, loop devices and networks.  Rig.mend() follows each.
"""

import contextlib
import os
import signal
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import procfs
from actions import Client
from cluster_fixtures import PORT
from contents import booted
from harness import DEADLINE, MIB, UID_BLOCK, wait_for
from ledger import RUNNING, Box, Snapshot
from procfs import DAEMON_ROLES, VM_ROLES, Process
from rig import LEASE
from scene import Scene
from witness import PORTS


class Missed(Exception):
    """There was nothing to strike, so the round counts for nothing."""


def kill(scene: Scene, victim: Process) -> None:
    scene.trace(f"kill {victim}")
    try:
        os.kill(victim.pid, signal.SIGKILL)
    except ProcessLookupError:
        raise Missed from None


def await_end(processes: list[Process]) -> None:
    wait_for(lambda: not any(process.alive() for process in processes), f"{processes} to end")


def children(scene: Scene) -> list[Process]:
    return [p for p in scene.rig[scene.node].residents() if p.cell is None]


def kill_child(role: str, scene: Scene) -> None:
    scene.harm.restarted.add(scene.node)
    former = children(scene)
    victim = scene.chance.choice([process for process in former if process.role == role])
    scene.begin()
    kill(scene, victim)
    await_end(former)


def kill_in_cell(role: str, scene: Scene) -> None:
    scene.begin()
    processes = sorted(scene.rig[scene.node].processes(), key=lambda process: process.cell or 0)
    if not (found := [p for p in processes if p.role == role]):
        raise Missed
    victim = scene.chance.choice(found)
    assert victim.cell is not None
    kill(scene, victim)
    await_end([victim])
    if role in VM_ROLES:
        scene.harm.killed_vm = scene.node, victim.cell
        await_end([p for p in processes if (p.role, p.cell) == ("vmm", victim.cell)])


def kill_passing(role: str, scene: Scene) -> None:
    """A child of vmmd's that lives for milliseconds, and so is looked for among the newest pids."""

    def newest() -> int:
        return int(Path("/proc/loadavg").read_text().split()[-1])

    daemon = scene.rig[scene.node]
    first_uid, seen = daemon.first_uid, newest()
    young = [process.pid for process in daemon.processes("saver")]
    delay = scene.chance.random() ** 2 * (0.1 if role == "saver" else 0.002)
    scene.begin(latest=0.7)

    # Some work for a request after its answer.
    looks_left = 100
    while (looks_left := looks_left - scene.is_over()) > 0:
        looked_at, young = [*young, *range(seen + 1, (seen := newest()) + 1)], []
        for pid in looked_at:
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                status = Process(pid, role).status()
                offset = int(status["Uid"].split()[0]) - first_uid
                if not 0 <= offset < UID_BLOCK or status["State"][0] in "ZX":
                    continue
                if (process := procfs.identify(pid, offset)).role == role:
                    time.sleep(delay)
                    if not process.alive():
                        continue
                    kill(scene, process)
                    return
                if process.role == "vmmd":
                    young.append(pid)
        time.sleep(0.001)
    raise Missed


def kill_clients(scene: Scene) -> None:
    scene.begin()
    if not (waiting := scene.waiting_clients()):
        raise Missed
    for client in waiting:
        client.kill()


def crash(scene: Scene) -> None:
    daemon = scene.rig[scene.node]
    scene.harm.restarted.add(scene.node)
    daemon.stop(signal.SIGKILL)
    wait_for(lambda: {p.role for p in daemon.processes()} <= VM_ROLES, "all but the VMs to end")


def cut_power(scene: Scene) -> None:
    scene.harm.restarted.add(scene.node)
    scene.harm.powerless.add(scene.node)
    scene.rig.disks[scene.node].cut_power()


def ask_to_stop(scene: Scene) -> None:
    scene.harm.restarted.add(scene.node)
    scene.harm.stopped.add(scene.node)
    os.kill(scene.rig[scene.node].parent_process().pid, signal.SIGTERM)


def stop(scene: Scene) -> None:
    ask_to_stop(scene)
    parent = scene.rig[scene.node].parent
    assert parent is not None and parent.wait(DEADLINE) == 0, "the stop failed"


def start_again(scene: Scene) -> None:
    scene.rig[scene.node].launch()


def in_turn(*blows: Callable[[Scene], None]) -> Callable[[Scene], None]:
    """Each blow after the first comes while the daemon deals with the one before."""

    def strike(scene: Scene) -> None:
        scene.begin()
        for blow in blows:
            scene.trace(blow.__name__)
            blow(scene)
            if blow in (ask_to_stop, start_again):
                time.sleep(scene.chance.random() ** 2)

    return strike


def fill_disk(scene: Scene, then_kill: str | None = None) -> None:
    """The rooms lie around the reserve, a sixteenth of the disk, and its half."""
    room = scene.chance.choice([0, 0, 0, 1, 8, 40, 60, 100]) * MIB
    former = children(scene)
    scene.begin()
    scene.trace(f"fill the disk but for {room} bytes")
    with scene.rig.disks[scene.node].filled(but=room):
        scene.is_over(scene.chance.uniform(0.5, 3))
        if then_kill is not None:
            scene.harm.restarted.add(scene.node)
            kill(scene, next(process for process in former if process.role == then_kill))
            await_end(former)
            time.sleep(scene.chance.uniform(0.5, 2))


def brief_outage(scene: Scene) -> None:
    """Its first second meets the work that goes on after an answer, such as an upload."""
    time.sleep(1)
    scene.is_over(scene.chance.uniform(0, 5))


def outage(scene: Scene) -> None:
    """Most are brief, but some outlast the lease."""
    if scene.rig.is_cluster and scene.chance.random() < 0.2:
        time.sleep(LEASE + 2)
    else:
        brief_outage(scene)


def cut_network(*, spares: tuple[str, ...] = ()) -> Callable[[Scene], None]:
    def strike(scene: Scene) -> None:
        rig = scene.rig
        ports = {
            "origin": list(PORTS.values()),
            "nodes": [PORT],
            "store": [rig.store.port],
            "etcd": [int(url.rpartition(":")[2]) for url in rig.cluster.etcd.urls],
        }
        scene.begin()
        rig.cluster.nodes[scene.node].partition(*(port for way in spares for port in ports[way]))
        outage(scene)

    return strike


def kill_etcd(everyone: bool, scene: Scene) -> None:
    etcd = scene.rig.cluster.etcd
    members = [] if everyone else [etcd.leader()]
    scene.begin()
    etcd.kill(*members)
    outage(scene)


def kill_store(scene: Scene) -> None:
    scene.begin()
    scene.rig.store.stop()
    brief_outage(scene)


def lose_node(has_power: bool, scene: Scene) -> None:
    """The node stays away until another has resumed one of its sandboxes from the store."""
    rig, ledger = scene.rig, scene.ledger
    boxes = [b for b in ledger.boxes if b.states == RUNNING and not b.has_volume]
    if not boxes:
        scene.begin()
        raise Missed
    box, name = scene.chance.choice(boxes), f"s{next(ledger.numbers)}"
    scene.node = str(box.node)
    other = scene.chance.choice([node for node in rig.names if node != scene.node])
    Client(scene).snapshot(box, name)
    wait_for(lambda: bool(rig[other].json("show", box.id)["stored"]), "a store", 3 * DEADLINE)
    stored = set(ledger.snapshots)

    scene.begin()
    if has_power:
        # Its way to the witness stays open, so only its fence can silence it.
        rig.cluster.nodes[scene.node].partition(*PORTS.values())
    else:
        cut_power(scene)
    wait_for(lambda: rig.cluster.states(other)[scene.node] == "down", "its lease to run out")
    while not scene.is_over(0.1):
        for client in scene.waiting_clients():
            client.kill()
    answer = scene.request(other, "resume", box.id)
    assert answer.status == 0, f"{box} cannot be resumed: {answer.error}"
    note_adoption(scene, box, ledger.snapshots[name], stored)


def note_adoption(scene: Scene, box: Box, last: Snapshot, stored: set[str]) -> None:
    """It goes on from that snapshot or a later one, and its former node keeps what it had."""
    box.losses += 1
    name = f"lost-{box.id}" + f"-{box.losses}" * (box.losses > 1)
    for snapshot in scene.ledger.snapshots.values():
        if snapshot.name not in stored:
            snapshot.owner = None
    scene.ledger.snapshots[name] = Snapshot(name, booted(box.contents), False, None, {True})
    box.contents |= last.contents
    box.node = next(node for node in scene.rig.names if node != scene.node)
    box.steps, box.last_step = {}, None
    box.moves += 1


@dataclass(frozen=True)
class Fault:
    strike: Callable[[Scene], None]
    weight: float
    needs_cluster: bool = False
    leading: tuple[str, ...] = ()  # the actions that it should meet
    only: tuple[str, ...] = ()


CAPTURES = ("snapshot", "save", "branch", "rewind", "promote", "undo", "move")
SHARED = ("move", "snapshot", "save", "copy", "create", "branch", "groups", "destroy")
IN_PLACE = ("write", "snapshot", "groups")

# Whatever ends a VM costs a boot, and so is rarer.
FAULTS = {
    "kill parent": Fault(in_turn(crash), 6),
    **{
        f"kill {role}": Fault(partial(kill_child, role), 6 if role in ("engine", "vmmd") else 1)
        for role in (*DAEMON_ROLES, "api")
    },
    "kill monitor": Fault(partial(kill_in_cell, "monitor"), 5),
    "kill edge": Fault(partial(kill_in_cell, "edge"), 2),
    "kill uplink": Fault(partial(kill_in_cell, "uplink"), 2, leading=("groups", "branch")),
    **{f"kill {role}": Fault(partial(kill_in_cell, role), 2.5) for role in sorted(VM_ROLES)},
    "kill saver": Fault(partial(kill_passing, "saver"), 5, leading=CAPTURES),
    "kill vmmd's worker": Fault(partial(kill_passing, "vmmd"), 5),
    "kill clients": Fault(kill_clients, 4),
    "crash while recovering": Fault(in_turn(crash, start_again, crash), 3),
    "stop": Fault(in_turn(stop), 2),
    "crash while stopping": Fault(in_turn(ask_to_stop, crash), 3),
    "power cut": Fault(in_turn(cut_power), 7),
    "power cut while stopping": Fault(in_turn(ask_to_stop, cut_power), 1.5),
    "power cut while recovering": Fault(in_turn(cut_power, start_again, cut_power), 1.5),
    "full disk": Fault(fill_disk, 8),
    "crash on a full disk": Fault(partial(fill_disk, then_kill="engine"), 3),
    "cut network": Fault(cut_network(), 1),
    "kill cluster": Fault(partial(kill_child, "cluster"), 8, True, SHARED),
    "kill courier": Fault(partial(kill_child, "courier"), 6, True, SHARED),
    "cut off a node": Fault(cut_network(spares=("origin",)), 10, True, SHARED),
    "cut way to nodes": Fault(cut_network(spares=("origin", "etcd", "store")), 8, True, SHARED),
    "cut way to etcd": Fault(cut_network(spares=("origin", "nodes", "store")), 8, True, SHARED),
    "cut way to store": Fault(cut_network(spares=("origin", "nodes", "etcd")), 8, True, SHARED),
    "kill etcd's leader": Fault(partial(kill_etcd, False), 8, True, SHARED),
    "kill all of etcd": Fault(partial(kill_etcd, True), 6, True, SHARED),
    "kill store": Fault(kill_store, 4, True, SHARED),
    "lose a node": Fault(partial(lose_node, False), 3, True, only=IN_PLACE),
    "lose a node that runs on": Fault(partial(lose_node, True), 3, True, only=IN_PLACE),
}
