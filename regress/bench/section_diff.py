"""A diff after one changed file: on an empty guest, and on a loaded one with many files."""

from statistics import median

from figures import accel, daemon_on_ext4, heading, judge, progress, quiesce, row, share, time_ctl
from harness import DEADLINE, Sandbox
from section_layers import DISK_MIB, WRITER
from snapshot_tools import snapshot

LOADED_OVER_EMPTY_MAX = 2
FILES, PER_FOLDER = 100_000, 100

MAKE_FILES = f"""
import os
for n in range({FILES}):
    if n % {PER_FOLDER} == 0:
        os.makedirs(folder := f"/src/{{n // {PER_FOLDER}}}")
    fd = os.open(f"{{folder}}/{{n}}", os.O_WRONLY | os.O_CREAT)
    os.write(fd, b"%d" % n)
    os.close(fd)
"""


def sample(sandbox: Sandbox, is_first: bool) -> float:
    daemon = sandbox.daemon
    before = snapshot(sandbox, timeout=10 * DEADLINE)
    sandbox.sh("echo more >>/src/0/0")
    if is_first:
        found = daemon.json("diff", sandbox, before, timeout=10 * DEADLINE)
        assert [file["path"] for file in found] == ["/src/0/0"], found
    quiesce(daemon)
    return time_ctl(daemon, "diff", sandbox, before)[0]


def measure(rounds: int) -> bool:
    with daemon_on_ext4({"default": "2G"}) as daemon:
        guests = {"empty": daemon.create(), "loaded": daemon.create()}
        guests["empty"].sh("mkdir -p /src/0; echo 0 >/src/0/0")
        progress(f"Writing {DISK_MIB} MiB and {FILES} files")
        guests["loaded"].exec("python3", "-Sc", WRITER, DISK_MIB, timeout=10 * DEADLINE)
        guests["loaded"].exec("python3", "-Sc", MAKE_FILES, timeout=10 * DEADLINE)
        progress("Timing diffs")
        times: dict[str, list[float]] = {name: [] for name in guests}
        for n in range(share(rounds, 4)):
            for name, sandbox in guests.items():
                times[name].append(sample(sandbox, n == 0))
        label = f"{accel(daemon)}, ext4"

    heading("Milliseconds, on a loop device, with the inspector's boot; 2G guests")
    for name, samples in times.items():
        row(f"diff, {name}", label, samples)
    ratio = median(times["loaded"]) / median(times["empty"])
    return judge("diff, loaded / empty", ratio, LOADED_OVER_EMPTY_MAX)
