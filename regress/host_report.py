"""Run the benchmarks, a containment pass and a fault pass, and write one report in Markdown.

A pass that fails does not stop the others.  The report is written again after each, so a run
that is cut short still leaves one.  The exit status is 1 unless every pass succeeded.
"""

import argparse
import contextlib
import os
import platform
import random
import re
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from collections import deque
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

import harness
from harness import TOP
from procfs import fields

ERROR_LINES = 40
UNKNOWN = "unknown"

# Make exports its command line, and one pass must not get what was meant for another.
NOT_INHERITED = {
    *("MAKEFLAGS", "MFLAGS", "MAKELEVEL", "ONLY", "ROUNDS", "SEED", "REPLAY", "JSON"),
    *("PERCENT", "ATTEMPTS", "JOURNAL", "PART", "CONFIG", "CONTAINER", "MCP", "FAULTS", "NODES"),
}

VERDICTS = {
    "kvm": "Guests ran on KVM.",
    "emulate": "**Guests were emulated, and did not run on KVM.** Emulation is slow and is no "
    "security boundary, so these results say nothing about speed or isolation on KVM.",
    UNKNOWN: "**No guest could be started**, so it is unknown whether the passes below had KVM.",
}


@dataclass
class Guests:
    """What a real daemon says about how it runs them."""

    accel: str = UNKNOWN
    vmm: str = UNKNOWN
    notes: str = ""


@dataclass
class Pass:
    title: str
    target: str
    variables: dict[str, object]
    result: str = "not run"
    seconds: float = 0
    output: deque[str] = field(default_factory=deque)
    errors: deque[str] = field(default_factory=lambda: deque(maxlen=ERROR_LINES))

    @property
    def words(self) -> list[str]:
        return [self.target, *(f"{k}={v}" for k, v in self.variables.items() if v != "")]


def ask(*argv: object) -> str:
    """A command's output, or nothing if it fails or is not installed."""
    try:
        return str(harness.run(argv).stdout.strip())
    except (AssertionError, OSError):
        return ""


def probe_guests() -> Guests:
    """Runs in a child, since it leaves the host's network, which the passes need for apt."""
    try:
        harness.isolate()
        templates = {"default": {"memory": "256M", "pool": 0}}
        with contextlib.closing(
            harness.Daemon(vmm=harness.best_vmm(), templates=templates)
        ) as daemon:
            vmm = daemon.start().status()["vmm"]
            doctor = daemon.ctl("doctor", status=None, stderr=subprocess.STDOUT).stdout
            return Guests(vmm["accel"], f"{vmm['driver']} {vmm['version']}", doctor)
    except (AssertionError, OSError, subprocess.TimeoutExpired) as error:
        return Guests(notes=str(error))


def commit() -> str:
    # Under sudo, the clone is another user's.
    git = "git", "-c", f"safe.directory={TOP}", "--no-optional-locks", "-C", TOP
    if not (TOP / ".git").exists() or not (head := ask(*git, "rev-parse", "HEAD")):
        return UNKNOWN
    return head + (", with local changes" if ask(*git, "status", "--porcelain", "-uno") else "")


def describe_host() -> dict[str, str]:
    cpu, scratch = fields(Path("/proc/cpuinfo")), tempfile.gettempdir()
    is_virtual = "hypervisor" in cpu["flags"].split()
    kib = int(fields(Path("/proc/meminfo"))["MemTotal"].split()[0])
    mounts = ask("findmnt", "--noheadings", "--output=FSTYPE,OPTIONS", "--target", scratch)
    kind, options = mounts.splitlines()[-1].split(None, 1) if mounts else (UNKNOWN, UNKNOWN)
    return {
        "Date": time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime()),
        "Version": ask(harness.SPACED, "-V") or UNKNOWN,
        "Commit": commit(),
        "Processor": f"{cpu['model name']}, {os.cpu_count()} logical cores",
        "Machine": "a virtual machine, so any KVM is nested" if is_virtual else "bare metal",
        "Memory": f"{kib / 2**20:.1f} GiB",
        "Load at the start": f"{os.getloadavg()[0]:.1f}",
        "System": platform.freedesktop_os_release()["PRETTY_NAME"],
        "Kernel": platform.release(),
        "File system": f"{kind} ({options}) at {scratch}",
    }


def relay(source: IO[str], shown: IO[str], kept: deque[str]) -> None:
    for line in source:
        kept.append(line)
        # A pass whose output nobody took would hang once the terminal has gone.
        with contextlib.suppress(OSError):
            print(line, end="", file=shown, flush=True)


def run_pass(step: Pass, make: list[str], env: dict[str, str]) -> None:
    print(f"==> {step.title}: make {shlex.join(step.words)}", file=sys.stderr, flush=True)
    step.result, start = "interrupted", time.monotonic()
    with (
        subprocess.Popen(
            [*make, *step.words],
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            errors="replace",
            start_new_session=True,
        ) as child,
        ThreadPoolExecutor() as pool,
    ):
        assert child.stdout is not None and child.stderr is not None
        try:
            pool.submit(relay, child.stdout, sys.stdout, step.output)
            pool.submit(relay, child.stderr, sys.stderr, step.errors)
            step.result = "passed" if child.wait() == 0 else "FAILED"
        except KeyboardInterrupt:
            # The harnesses end their daemons and guests at this signal.
            os.killpg(child.pid, signal.SIGINT)
            raise
        finally:
            step.seconds = time.monotonic() - start


def verbatim(text: str) -> list[str]:
    """A fenced block that no guest's output can close, without control characters."""
    text = re.sub(r"[\0-\x08\x0b-\x1f\x7f-\x9f]", lambda m: f"\\x{ord(m[0]):02x}", text)
    fence = "`" * max([3, *(len(ticks) + 1 for ticks in re.findall("`+", text))])
    return [fence, text.strip("\n"), fence, ""]


def render(host: dict[str, str], guests: Guests, passes: list[Pass]) -> str:
    accel = {"kvm": "KVM", "emulate": "none: emulated"}.get(guests.accel, UNKNOWN)
    lines = ["# spaced on this host", "", VERDICTS[guests.accel], ""]
    lines += ["| Pass | Result | Minutes |", "|---|---|--:|"]
    lines += [f"| {p.title} | {p.result} | {p.seconds / 60:.1f} |" for p in passes]
    lines += ["", "## Host", "", "| | |", "|---|---|"]
    for name, value in (host | {"VMM": guests.vmm, "Accelerator": accel}).items():
        lines.append(f"| {name} | {value.replace('|', '&#124;')} |")
    lines += ["", "The error:" if guests.accel == UNKNOWN else "`spacectl doctor` says:", ""]
    lines += verbatim(guests.notes)
    for step in passes:
        lines += [f"## {step.title}: {step.result}", ""]
        lines += verbatim(f"$ make {shlex.join(step.words)}\n{''.join(step.output)}")
        if step.result != "passed" and step.errors:
            lines += ["Its standard error ended with:", "", *verbatim("".join(step.errors))]
    return "\n".join(lines)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True, help="where to write the report")
    parser.add_argument("--bench", default="", help="benchmarks whose name has this word")
    parser.add_argument("--kinds", default="", help="kinds of containment attempts, as dns,http")
    for name in "rounds", "percent", "faults":
        parser.add_argument(f"--{name}", type=int, help="as for the pass's own target")
    parser.add_argument("--seed", type=int, default=random.randrange(10**9))
    parser.add_argument("make", nargs="+", help="the command to which a target is added")
    args = parser.parse_args()
    for name in "rounds", "percent", "faults":
        if (value := getattr(args, name)) is not None and value < 1:
            parser.error(f"{name.upper()} is at least 1")
    try:
        args.out.open("a").close()
    except OSError as error:
        parser.error(f"cannot write {args.out}: {error.strerror}; name another file with REPORT")
    return args


def main() -> int:
    args = parse_arguments()
    seed = {"SEED": args.seed}
    # In its usual folder, the fault pass would take over the results of a run with the same seed.
    folder = harness.BUILD / "faults" / time.strftime("report-%Y%m%d-%H%M%S")
    passes = [
        Pass("Benchmarks", "bench", {"ONLY": args.bench, "ROUNDS": args.rounds or ""}),
        Pass(
            "Containment", "containment", {"ONLY": args.kinds, "PERCENT": args.percent or ""} | seed
        ),
        Pass("Faults", "faults", {"FAULTS": args.faults or ""} | seed | {"FOLDER": folder}),
    ]
    for sig in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
        signal.signal(sig, signal.default_int_handler)

    # The daemons' state goes there, and /tmp may be in memory.
    os.environ.setdefault("TMPDIR", "/var/tmp")
    host, guests = describe_host(), Guests(notes="interrupted")
    env = {key: value for key, value in os.environ.items() if key not in NOT_INHERITED}
    with contextlib.suppress(KeyboardInterrupt):
        print("==> Starting a guest, to see how this host runs one", file=sys.stderr, flush=True)
        with ProcessPoolExecutor(1) as pool:
            guests = pool.submit(probe_guests).result()
        # Left to themselves, some passes would emulate even where KVM works.
        if guests.accel != UNKNOWN:
            env["SPACED_ACCEL"] = guests.accel
        for step in passes:
            args.out.write_text(render(host, guests, passes))
            run_pass(step, args.make, env | {"PYTHONUNBUFFERED": "1"})
    args.out.write_text(render(host, guests, passes))

    print("", VERDICTS[guests.accel].replace("**", ""), sep="\n")
    print(*(f"{step.title}: {step.result}" for step in passes), sep="\n")
    print(f"The report is {args.out}")
    return 0 if guests.accel != UNKNOWN and all(p.result == "passed" for p in passes) else 1


if __name__ == "__main__":
    sys.exit(main())
