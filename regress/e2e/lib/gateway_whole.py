"""The gateway as users have it: the whole daemon in the closed world, with real guests."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from gateway_guest import ConfigError, Gateway, Guest
from gateway_world import World
from harness import Daemon, wait_for
from procfs import Process

WITH_RESOLVER = 'mount --bind "$0" /etc/resolv.conf && exec "$@"'


class Whole(Gateway):
    whole = True

    def __init__(self, world: World, daemon: Daemon) -> None:
        """Starts the daemon, which stays its maker's to close."""
        self.daemon = daemon
        self.ca = daemon.state_dir / "ca.crt"
        daemon.launcher = ["nsenter", f"--net={world.host.path}", "unshare", "--mount"]
        daemon.launcher += ["sh", "-c", WITH_RESOLVER, str(world.resolv_conf)]
        daemon.start()

    def reload(self, **sections: Any) -> None:
        before = self.daemon.config
        self.daemon.config = dict(before)
        self.daemon.configure(**sections)
        if (done := self.daemon.ctl("reload", status=None)).returncode != 0:
            self.daemon.config = before
            self.daemon.configure()
            raise ConfigError(done.stderr)

    def create(self, *groups: str) -> "Machine":
        return Machine(self, groups)

    def log(self) -> str:
        return self.daemon.log()

    def files(self) -> list[Path]:
        state = (path for path in self.daemon.state_dir.rglob("*") if path.is_file())
        return [self.daemon.log_file, self.daemon.audit_log, *state]

    def close(self) -> None:
        self.daemon.destroy_sandboxes()


class Machine(Guest):
    def __init__(self, gateway: Whole, groups: Sequence[str]) -> None:
        super().__init__(gateway)
        self.daemon = gateway.daemon
        self.sandbox = self.daemon.create(*(f"--group={group}" for group in groups))

    def command(self, argv: Sequence[object]) -> list[str]:
        return self.daemon.command(["exec", "-i", self.sandbox, "--", *argv], {})

    def set_groups(self, *groups: str) -> None:
        self.daemon.ctl("groups", self.sandbox, *groups or ["--none"])

    def events(self) -> list[dict[str, Any]]:
        return [line for line in self.daemon.audit(self.sandbox) if line["event"] == "egress"]

    def process(self, role: str) -> Process:
        return self.daemon.process(role) if role == "keyd" else self.sandbox.process(role)

    def crash(self, role: str) -> None:
        self.daemon.kill(victim := self.process(role))
        wait_for(lambda: not victim.alive() and self.daemon.answers(), f"{role} to go")

    def close(self) -> None:
        super().close()
        self.sandbox.destroy()
