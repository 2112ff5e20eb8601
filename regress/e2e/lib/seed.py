"""Daemons that begin with a copy of their default template, which spares each one a boot."""

import atexit
import functools
import shutil
import tempfile
from pathlib import Path

import harness
from harness import Daemon, run

# A test may put another build's programs in harness.
SPACED = harness.SPACED


@functools.cache
def seed(memory: str) -> Path:
    """The state of a daemon that has built such a template, and done nothing else."""
    kept = Path(tempfile.mkdtemp(prefix="spaced-test."))
    atexit.register(shutil.rmtree, kept)
    daemon = Daemon(templates={"default": {"memory": memory, "pool": 0}})
    try:
        assert daemon.start().stop() == 0
        for name in "engine", "ca.key", "ca.crt":
            (daemon.state_dir / name).rename(kept / name)
    finally:
        assert not harness.SANITIZER_REPORT.search(log := daemon.close()), log
    # The images are large, and a daemon pins them again as it starts.
    shutil.rmtree(kept / "engine/pins")
    return kept


class SeededDaemon(Daemon):
    """A test that is about the building of a template uses start(wait=False)."""

    def suits_seed(self) -> bool:
        config = self.config
        return (
            not (self.state_dir / "engine").exists()
            and harness.SPACED == SPACED
            and config["templates"].get("default", {}).keys() - {"pool_max"} == {"memory", "pool"}
            and (config["image_dir"], config["vmm"]) == (harness.IMAGES, harness.VMM)
            and not config.keys() & {"ca", "cluster"}
        )

    def start(self, wait: bool = True) -> "SeededDaemon":
        if wait and self.suits_seed():
            kept = seed(self.config["templates"]["default"]["memory"])
            self.state_dir.mkdir(exist_ok=True)
            run(["cp", "-a", *kept.iterdir(), self.state_dir])
            # A test may cut the power of a volume of its own.
            if self.state_dir.is_mount():
                run(["sync", "-f", self.state_dir])
        super().start(wait)
        return self
