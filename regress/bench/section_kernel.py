"""The minimal kernel beside Debian's: boot time, size and memory."""

import contextlib
from statistics import median

from figures import accel, heading, progress, quiesce, row, running_daemon, share, time_ctl
from harness import IMAGES, KIB, MIB, MINIMAL, Daemon
from snapshot_tools import folder, snapshot

KERNELS = {"Debian's": IMAGES, "minimal": MINIMAL}
FILES = "vmlinux", "initramfs"


def sizes(daemon: Daemon) -> dict[str, int]:
    """Leaves a snapshot to boot from."""
    (template,) = daemon.status()["templates"]
    sandbox = daemon.create()
    sandbox.exec("true")
    found = {name: (daemon.config["image_dir"] / name).stat().st_size for name in FILES}
    found["a VMM's own, after `true`"] = sandbox.process("vmm").memory("Private_Dirty")
    available = int(sandbox.sh("grep MemAvailable /proc/meminfo").split()[1]) * KIB
    found["not available to the guest's programs"] = sandbox.show()["memory"] - available
    memory = folder(daemon, template["snapshot"]) / "memory"
    found["the template's saved memory"] = memory.stat().st_blocks * 512
    snapshot(sandbox, "--name", "disk")
    sandbox.destroy()
    return found


def boot(daemon: Daemon) -> float:
    quiesce(daemon)
    return time_ctl(daemon, "run", "--from", "disk", "--cold", "--", "true")[0]


def measure(rounds: int) -> bool:
    with contextlib.ExitStack() as stack:
        daemons = {
            name: stack.enter_context(
                running_daemon(image_dir=images, templates={"default": {"pool": 0}})
            )
            for name, images in KERNELS.items()
        }
        debian, minimal = (sizes(daemon) for daemon in daemons.values())
        progress("Booting each kernel in turn")
        boots: dict[str, list[float]] = {name: [] for name in daemons}
        for _ in range(share(rounds, 10)):
            for name, daemon in daemons.items():
                boots[name].append(boot(daemon))
        label = accel(daemons["minimal"])

    heading("Milliseconds to boot and run `true`")
    for name, times in boots.items():
        row(f"{name} kernel", f"{label}, cold", times)
    slow, fast = (median(times) for times in boots.values())
    print(f"minimal / Debian's {fast / slow:.2f}")
    print(f"\n{f'MiB, of a 512M guest ({label})':56} {'Debian':>8} {'minimal':>8} {'ratio':>8}")
    for what, size in debian.items():
        small = minimal[what]
        print(f"{what:56} {size / MIB:8.1f} {small / MIB:8.1f} {small / size:8.2f}")
    return True
