"""What works on stock Debian works in a guest."""

import pytest

from harness import DEADLINE, IMAGES, wait_for

pytestmark = pytest.mark.once


def test_devices_overlays_and_swap(sandbox):
    sandbox.sh(": <>/dev/fuse <>/dev/net/tun", flags=["-u", "user"])
    script = """set -e
        mkdir /tmp/m; cd /var/lib/misc; mkdir upper work
        mount -t overlay none /tmp/m -o lowerdir=/etc,upperdir=upper,workdir=work
        echo through >/tmp/m/file; cat upper/file
        fallocate -l 2M /var/lib/swap; mkswap -q /var/lib/swap; swapon /var/lib/swap
        grep -c ^/var/lib/swap /proc/swaps
        truncate -s 1M /tmp/disk; losetup -f --show /tmp/disk
        cat /proc/sys/fs/inotify/max_user_watches"""
    assert sandbox.sh(script).split() == ["through", "1", "/dev/loop0", "1048576"]
    assert "ELF" not in sandbox.sh("dmesg")


@pytest.mark.slow
def test_the_default_image_has_the_usual_tools(sandbox):
    script = "python3 -m venv v && v/bin/pip --version && command -v pip ps free rsync"
    assert "/home/user/v/" in sandbox.sh(script, flags=["-u", "user"], timeout=5 * DEADLINE)


@pytest.mark.slow
def test_reboot_keeps_what_was_not_flushed(sandbox):
    boot = sandbox.sh("cat /proc/sys/kernel/random/boot_id")
    files = "/var/lib/new /var/lib/dpkg/new /etc/new"
    sandbox.sh(f"echo kept | tee {files}; rm -r /var/lib/pam; reboot", status=125)
    wait_for(sandbox.works, "the guest to boot")
    assert sandbox.sh("cat /proc/sys/kernel/random/boot_id") != boot
    assert sandbox.sh(f"cat {files}; test ! -e /var/lib/pam").split() == ["kept"] * 3
    sandbox.sh("modprobe veth")


def test_a_cgroup_that_a_program_makes_lies_beneath_the_freezer_and_the_limit(sandbox):
    script = """mkdir /sys/fs/cgroup/own; echo $$ >/sys/fs/cgroup/own/cgroup.procs
        cat /proc/self/cgroup /sys/fs/cgroup/cgroup.freeze /sys/fs/cgroup/memory.max"""
    own, freeze, limit = sandbox.sh(script).split()
    assert (own, freeze) == ("0::/own", "0") and int(limit) < sandbox.show()["memory"]


def test_the_initramfs_leaves_its_last_page_to_the_acpi_tables():
    assert (IMAGES / "initramfs").stat().st_size % 4096 == 4


@pytest.mark.once
def test_a_built_image_has_a_user_with_sudo(sandbox):
    script = "echo $USER $PWD; touch mine; sudo -n sh -c 'echo $(id -u) $HOME $KEPT'"
    done = sandbox.exec("sh", "-ec", script, flags=["-u", "-", "-e", "KEPT=kept"])
    assert (done.stdout, done.stderr) == ("user /home/user\n0 /root kept\n", "")
    sandbox.sh("sed -i /^user:/d /etc/passwd")
    assert sandbox.sh("id -u", flags=["-u", "-"]) == "0"
