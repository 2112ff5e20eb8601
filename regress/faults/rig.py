"""The daemons that faults strike.  Each has a network and a file system of its own."""

import contextlib
from collections import defaultdict
from typing import Any

import harness
import s3
from cluster_fixtures import HUB, ORIGIN, TEMPLATES, Cluster
from harness import MIB, Daemon, wait_for
from leaks import Inventory
from volume import state_on
from witness import GROUPS, Witness

LEASE = 20


class Rig:
    def __init__(
        self, stack: contextlib.ExitStack, nodes: int, vmm: dict[str, str] = harness.VMM
    ) -> None:
        """The stack ends all of it."""

        def new_daemon(start: bool) -> Daemon:
            stack.callback((daemon := Daemon(vmm=vmm)).close)
            return daemon

        self.is_cluster = nodes > 1
        self.names = "abc"[:nodes]
        self.cluster = Cluster(new_daemon, self.names, members=nodes)
        stack.callback(self.cluster.close)
        self.witness = stack.enter_context(contextlib.closing(Witness()))
        self.store = s3.Store(self.cluster.dir / "store", HUB)
        stack.callback(self.store.stop)
        self.disks = {
            name: stack.enter_context(state_on(self[name], "ext4", 1536 * MIB))
            for name in self.names
        }
        self.configure()
        self.mend()

        # How long each kind of request takes on this machine, in seconds, as far as is known.
        self.durations: dict[str, float] = defaultdict(lambda: 0.3)
        lookup = self["a"].ctl("run", "--group", "one", "getent", "hosts", ORIGIN)
        self.address = lookup.stdout.split()[0]
        self.engines = {name: self[name].processes("engine") for name in self.names}
        self.idle = {name: Inventory.at_rest(self[name]) for name in self.names}

    def __getitem__(self, name: str) -> Daemon:
        return self.cluster[name]

    def configure(self) -> None:
        sections: dict[str, Any] = {
            "templates": {"default": TEMPLATES["default"] | {"pool": 0}},
            "upstream": {"hosts": {ORIGIN: HUB}},
        }
        if self.is_cluster:
            self.cluster.configure({"lease": f"{LEASE}s", **self.store.config()}, **sections)
        else:
            self["a"].configure(**sections)
        self.cluster.add_api()
        for daemon in self.cluster.daemons:
            # The log fills up and loses power with the rest.
            daemon.audit_log = daemon.state_dir / "audit.jsonl"
            daemon.configure(groups=daemon.config["groups"] | GROUPS, audit_log=daemon.audit_log)

    def mend(self) -> None:
        """Start whatever is not running, and wait until every node is ready."""
        if self.is_cluster:
            if self.store.process is None:
                self.store.start()
            self.cluster.etcd.start()
        for node in self.cluster.nodes.values():
            node.heal()
            if not node.is_running():
                node.daemon.start(wait=False)
        for daemon in self.cluster.daemons:
            wait_for(daemon.answers, "the daemon to answer")
            daemon.settle()
        wait_for(self.is_auditing, "the audit log to be written again")
        if self.is_cluster:
            self.cluster.settle()

    def is_auditing(self) -> bool:
        return not any(daemon.status()["audit_error"] for daemon in self.cluster.daemons)

    def shared_leftovers(self) -> list[str]:
        """What etcd and the store have beyond the nodes and their templates."""
        if not self.is_cluster:
            return []
        keys = [k for k in self.cluster.etcd.keys("") if not k.startswith(("nodes/", "alive/"))]
        templates = {t["snapshot"] for d in self.cluster.daemons for t in d.status()["templates"]}
        stored = [k for k in self.store.objects("v1/snapshots/") if k[-12:] not in templates]
        return [f"{key} in etcd" for key in keys] + [f"{key} in the store" for key in stored]
