"""What a snapshot sends to the store, after 10 MiB have changed."""

import contextlib
import tempfile
from pathlib import Path
from statistics import median

import s3
from cluster_fixtures import HUB, Cluster
from figures import accel, judge, progress
from harness import MIB, Daemon, Sandbox, wait_for
from snapshot_tools import snapshot

CHANGED_MIB, UPLOAD_OVER_CHANGED_MAX = 10, 2.0
ROUNDS_MAX = 3

# Random bytes, which no compression helps.
CHANGES = {
    "a new file": f"head -c {CHANGED_MIB}M /dev/urandom >$(mktemp /srv/XXXXXX)",
    "memory": f"head -c {CHANGED_MIB}M /dev/urandom >$(mktemp /dev/shm/XXXXXX)",
    "scattered pages of a file": f"""python3 -c '
import os, random
fd = os.open("/srv/table", os.O_WRONLY | os.O_CREAT)
for page in random.sample(range(1 << 16), {CHANGED_MIB} << 8):
    os.pwrite(fd, os.urandom(4096), page << 12)'""",
}


def upload(sandbox: Sandbox, cable: s3.Cable) -> float:
    """The MiB that go to the store for a snapshot, HTTP included."""
    before = cable.sent
    snapshot(sandbox)
    wait_for(lambda: bool(sandbox.show()["stored"]), "the snapshot to be stored")
    return (cable.sent - before) / MIB


def report(daemon: Daemon, cable: s3.Cable, rounds: int) -> bool:
    print(f"\n{f'MiB sent for a snapshot ({accel(daemon)}, 512 MiB)':56} {'median':>8} {'most':>8}")
    print(f"{'the first, with its template and images':56} {upload(daemon.create(), cable):8.1f}")
    print(f"{'the first of another sandbox':56} {upload(daemon.create(), cable):8.1f}")
    most = 0.0
    for what, script in CHANGES.items():
        sandbox = daemon.create()
        upload(sandbox, cable)
        sizes = []
        for _ in range(rounds):
            sandbox.sh(script)
            sizes.append(upload(sandbox, cable))
        label = f"after {CHANGED_MIB} MiB written to {what}"
        print(f"{label:56} {median(sizes):8.1f} {max(sizes):8.1f}", flush=True)
        most = max(most, *sizes)
    return judge("most sent / changed", most / CHANGED_MIB, UPLOAD_OVER_CHANGED_MAX)


def measure(rounds: int) -> bool:
    if s3.WEED is None:
        print(f"Skipped: {s3.NO_WEED}")
        return True
    with contextlib.ExitStack() as stack:

        def new_daemon(**_: object) -> Daemon:
            return stack.enter_context(contextlib.closing(Daemon()))

        progress("Starting SeaweedFS, etcd and spaced")
        cluster = stack.enter_context(contextlib.closing(Cluster(new_daemon, "a")))
        store = s3.Store(Path(stack.enter_context(tempfile.TemporaryDirectory())), HUB)
        stack.callback(store.stop)
        cable = stack.enter_context(contextlib.closing(s3.Cable(store.start())))
        cluster.configure(cluster=store.config(port=cable.port), templates={"default": {"pool": 1}})
        met = report(cluster.start()["a"], cable, min(rounds, ROUNDS_MAX))
    return met
