"""A create that lands on another node, against one that stays where it was asked."""

from statistics import median

from cluster_fixtures import Cluster
from figures import (
    BEST_VMM,
    accel,
    heading,
    judge,
    progress,
    quiesce,
    row,
    running_daemon,
    share,
    time_ctl,
)
from harness import Daemon

REMOTE_OVER_LOCAL_MAX = 2
POOL, WARM_UP_ROUNDS = 2, 1
TEMPLATES = {"default": {"pool": POOL}}


def compare(cluster: Cluster, alone: Daemon, rounds: int) -> bool:
    # Node a takes none itself, so both kinds are made by b.
    cluster["a"].ctl("drain", "a")
    cases = {
        "a daemon in no cluster": (alone, alone, ()),
        "asked of the node that makes it": (cluster["b"], cluster["b"], ("--node", "b")),
        "asked of another, which places it": (cluster["a"], cluster["b"], ()),
    }
    progress(f"Timing {rounds} creates of each kind, in turn")
    samples: dict[str, list[float]] = {what: [] for what in cases}
    for _ in range(WARM_UP_ROUNDS + rounds):
        for what, (asked, maker, options) in cases.items():
            samples[what] += time_ctl(asked, "create", *options)
            assert maker.status()["used"]["sandboxes"] == 1
            maker.destroy_sandboxes()
            quiesce(maker)
    heading("Milliseconds for spacectl create, with etcd and both nodes on this host")
    for what, seconds in samples.items():
        del seconds[:WARM_UP_ROUNDS]
        row(what, f"{accel(alone)}, warm", seconds)
    single, local, remote = (median(seconds) for seconds in samples.values())
    print(f"{'another node / no cluster':42} {remote / single:5.2f}")
    return judge("another node / the same node", remote / local, REMOTE_OVER_LOCAL_MAX)


def measure(rounds: int) -> bool:
    cluster = Cluster(lambda start: Daemon(), "ab")
    try:
        progress("Starting etcd and two nodes")
        cluster.configure(vmm=BEST_VMM, templates=TEMPLATES)
        cluster["a"].configure(templates={"default": {"pool": 0}})
        cluster.start()
        with running_daemon(templates=TEMPLATES) as alone:
            return compare(cluster, alone, share(rounds, 2))
    finally:
        cluster.close()
        for daemon in cluster.daemons:
            daemon.close()
