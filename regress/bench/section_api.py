"""A create and a first command through the API, against the same through spacectl."""

import subprocess
import time

from api_fixtures import Api
from figures import (
    NO_ENVIRONMENT,
    accel,
    heading,
    judge,
    paired,
    progress,
    quiesce,
    row,
    running_daemon,
    share,
)
from harness import VENVS, Daemon

API_OVER_SPACECTL_MAX = 1.3
POOL, WARM_UP_ROUNDS = 2, 1

# One sample for each line of input, with the SDK already loaded.
SAMPLER = """
import sys, time
from e2b import Sandbox
for _ in sys.stdin:
    start = time.perf_counter()
    sandbox = Sandbox.create()
    sandbox.commands.run("true")
    seconds = time.perf_counter() - start
    sandbox.kill()
    print(seconds, flush=True)
"""


def through_spacectl(daemon: Daemon) -> float:
    """As the same client, so with the same groups."""

    def ctl(*args: str) -> str:
        argv = daemon.command(("--client", "agents", *args), {})
        return subprocess.check_output(argv, env=NO_ENVIRONMENT, text=True)

    start = time.perf_counter()
    sandbox = ctl("create", "--ttl", "300").strip()
    ctl("exec", "-u", "user", sandbox, "--", "/bin/bash", "-l", "-c", "true")
    seconds = time.perf_counter() - start
    ctl("destroy", sandbox)
    return seconds


def measure(rounds: int) -> bool:
    rounds = share(rounds, 2)
    with running_daemon(templates={"default": {"pool": POOL}}) as daemon:
        daemon.stop()
        api = Api(daemon)
        progress(f"Timing {rounds} rounds through the API and through spacectl, in turn")
        by_api: list[float] = []
        by_spacectl: list[float] = []
        with subprocess.Popen(
            [VENVS / "e2b/bin/python", "-c", SAMPLER],
            env=api.environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        ) as sampler:
            assert sampler.stdout is not None
            for _ in range(WARM_UP_ROUNDS + rounds):
                quiesce(daemon)
                print(file=sampler.stdin, flush=True)
                by_api.append(float(sampler.stdout.readline()))
                quiesce(daemon)
                by_spacectl.append(through_spacectl(daemon))
        label = f"{accel(daemon)}, warm"
    del by_api[:WARM_UP_ROUNDS], by_spacectl[:WARM_UP_ROUNDS]
    heading("Milliseconds for a create and `bash -l -c true`")
    row("E2B's Python SDK", label, by_api)
    row("spacectl create, then exec", label, by_spacectl)
    return judge("API / spacectl", paired(by_api, by_spacectl), API_OVER_SPACECTL_MAX)
