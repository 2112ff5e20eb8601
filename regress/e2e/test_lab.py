"""The end-to-end tests again, in the KVM lab: on KVM, under cgroup v2 and systemd."""

import shlex

import pytest

import lab
from harness import FIRECRACKER

pytestmark = pytest.mark.slow

FILES = """exec cp confinement recovery hostile egress snapshots snapshot_restore
    snapshot_egress kvm""".split()  # noqa: SIM905


@pytest.mark.parametrize("driver", ["qemu", "firecracker"])
def test_on_kvm(driver, tmp_path):
    if driver == "firecracker" and not FIRECRACKER:
        pytest.skip("there is no firecracker in PATH, and FIRECRACKER is not set")
    files = [f"regress/e2e/test_{name}.py" for name in FILES]
    argv = ["python3", "-m", "pytest", "-v", "-m", "not slow", *files]
    with lab.start(tmp_path, f"SPACED_DRIVER={driver} {shlex.join(argv)}") as machine:
        try:
            machine.wait()
        finally:
            machine.kill()
            (tmp_path / "disk").unlink()
            print((tmp_path / "out/output").read_text(errors="replace"))
    assert lab.status(tmp_path) == 0
