"""Installing: from git, and as Debian's package under systemd."""

import gzip
import os
import re
import shutil
import signal
import socket
import urllib.request
from pathlib import Path

import pytest

import harness
import lab
from harness import BUILD, DEADLINE, IMAGES, SPACECTL, TOP, VMM, run, run_fetching, wait_for
from overlay_host import overlay_host
from release import package_release
from snapshot_tools import change, checksums, mark, marked, snapshot, start_keeper
from test_make import ENV, make

pytestmark = pytest.mark.once

BUILD_DEADLINE = 1800

INSTALL = """set -ex
dpkg -i /out/old.deb 2>/dev/null
systemctl is-active spaced
install -D -t /var/lib/spaced/images build/images/vmlinux build/images/initramfs \\
    build/images/default.erofs
sed -i -e "s/^vmm:.*/&\\n  kernel_options: $SPACED_KERNEL_OPTIONS/" \\
    -e 's/accel: auto/accel: kvm/' /etc/spaced/spaced.yaml
systemctl restart spaced
spacectl status --wait 20m
spacectl create --name box
spacectl exec box -- sh -c 'echo written >/file'
spacectl exec -d box -- sh -c 'secret=remembered; mkfifo /ask /answer
    while read -r question </ask; do echo "$question $secret" >/answer; done'
"""

CHECK = """set -ex
systemctl is-active spaced
spacectl status --wait 20m
answer=$(spacectl exec --timeout 2m box -- sh -c 'echo {0} >/ask; cat /file /answer')
test "$(echo $answer)" = "written {0} remembered"
spacectl audit --verify
"""

UPGRADE = """
before=$(systemctl show -P MainPID spaced)
dpkg -i /out/new.deb 2>/dev/null
test "$(systemctl show -P MainPID spaced)" != "$before"
"""

# Guests' cgroups are outside the unit's, where systemd must leave them and their limits alone.
CRASH = """
before=$(cat /sys/fs/cgroup/spaced-*/$(spacectl --json show box | jq .cell)/cgroup.procs)
systemctl daemon-reload
systemctl kill --kill-whom=main --signal=KILL spaced
sleep 1
spacectl status --wait 20m
group=$(echo /sys/fs/cgroup/spaced-*/$(spacectl --json show box | jq .cell))
grep -xF "$before" $group/cgroup.procs
grep -v ^max $group/cpu.max
"""

ROTATE = """
logrotate --force --state /tmp/state /etc/logrotate.d/spaced
for try in $(seq 100); do
    spacectl exec box true
    if grep -q '"exec"' /var/log/spaced/audit.jsonl; then break; fi
done
test $try != 100
grep -q '"create"' /var/log/spaced/audit.jsonl.1
"""

REMOVE = """
dpkg --purge spaced 2>/dev/null
if pgrep 'spaced|qemu'; then exit 1; fi
test -s /var/lib/spaced/engine/state.db
"""


@pytest.fixture(scope="module")
def package():
    built = run_fetching(make("deb"), env=ENV, timeout=BUILD_DEADLINE)
    return Path(built.stdout.splitlines()[-1])


@pytest.mark.slow
def test_lintian_finds_no_error(package):
    run(["lintian", "--allow-root", "--fail-on", "error", package], timeout=BUILD_DEADLINE)


@pytest.mark.slow
def test_the_package_holds_every_program_the_console_and_the_guides(package, tmp_path):
    run(["dpkg-deb", "--extract", package, tmp_path])
    for folder in "bin", "sbin", "libexec/spaced", "share/spaced/console", "share/spaced/build":
        assert set(os.listdir(tmp_path / "usr" / folder)) == set(os.listdir(BUILD / folder))
    assert (tmp_path / "usr/share/spaced/console/console.js").stat().st_size > 100_000
    docs = tmp_path / "usr/share/doc/spaced"
    assert set(os.listdir(TOP / "docs")) - set(os.listdir(docs)) == set()
    changelog = gzip.decompress((docs / "changelog.gz").read_bytes())
    assert changelog == (TOP / "CHANGELOG.md").read_bytes()


@pytest.mark.slow
def test_the_package_upgrades_the_running_release(package, new_daemon, monkeypatch):
    old, daemon = package_release(), new_daemon(start=False)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    monkeypatch.setattr(harness, "SPACECTL", daemon.dir / "upper/usr/bin/spacectl")
    with overlay_host(daemon) as shell:
        shell(f"""dpkg --force-confmiss --force-confnew --install {old}
            systemctl stop spaced
            mkdir -p /var/lib/spaced/images
            cp {IMAGES}/default.erofs /var/lib/spaced/images
            sed -i -e 's|^socket:.*|socket: {daemon.socket}|' -e 's/pool: 2/pool: 0/' \\
                -e 's/accel: auto/accel: {VMM.get("accel", "kvm")}/' \\
                -e '$a api: {{listen: "{address}"}}' /etc/spaced/spaced.yaml""")
        shell("spaceimg kernel", fetching=True)
        shell("systemctl start spaced")
        daemon.settle()
        config = (daemon.dir / "config/spaced.yaml").read_text()
        earlier = start_keeper(running := daemon.create())
        snapshot(running, "--name", "named")
        later = change(running, "later")
        mark(asleep := daemon.create(), "asleep")
        daemon.ctl("pause", "--disk", asleep)
        log, old_agent = daemon.audit(), running.sh("md5sum </proc/1/exe")
        daemon.ctl("history", running, status=2)

        shell(f"{BUILD}/sbin/spaced -n")
        shell(f"apt-get -y install -o Dpkg::Options::=--force-confold {package}")
        assert (daemon.dir / "config/spaced.yaml").read_text() == config
        running.wait_state("running")
        assert checksums(running) == later != earlier
        assert asleep.show()["state"] == "saved"

        shell("spaceimg kernel", fetching=True)
        shell("spacectl reload")
        daemon.settle()
        new_agent = shell("md5sum </usr/libexec/spaced/spaced-agent").stdout.strip()
        assert daemon.create().sh("md5sum </proc/1/exe") == new_agent != old_agent
        daemon.ctl("resume", asleep)
        assert marked(asleep) == "asleep"
        daemon.ctl("rollback", running, "named")
        assert checksums(running) == earlier
        assert daemon.audit()[: len(log)] == log
        daemon.ctl("audit", "--verify")
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        installed = daemon.dir / "upper/usr/share/spaced/console"
        for name in "", "console.js", "console.css", "icon.svg":
            with opener.open(f"http://{address}/ui/{name}", timeout=DEADLINE) as served:
                assert served.read() == (installed / (name or "index.html")).read_bytes()
        daemon.destroy_sandboxes()


@pytest.mark.slow
def test_a_sandbox_outlives_an_upgrade_a_crash_and_a_reboot(package, lab_folder):
    (out := lab_folder / "out").mkdir()
    shutil.copy(package, out / "old.deb")
    run(["dpkg-deb", "--raw-extract", package, tree := lab_folder / "tree"])
    control = tree / "DEBIAN/control"
    control.write_text(re.sub(r"(?m)^Version: .*", r"\g<0>+1", control.read_text()))
    run(["dpkg-deb", "-Znone", "--build", tree, out / "new.deb"])

    steps = {"installed": INSTALL, "upgraded": UPGRADE, "crashed": CRASH, "rotated": ROTATE}
    lab.check(lab_folder, "".join(step + CHECK.format(name) for name, step in steps.items()))
    lab.check(lab_folder, CHECK.format("rebooted") + REMOVE)


@pytest.mark.slow
def test_what_is_installed_from_git_needs_no_checkout(new_daemon, tmp_path, monkeypatch):
    checkout, prefix, images = tmp_path / "checkout", tmp_path / "prefix", tmp_path / "images"
    run(["git", "clone", f"file://{TOP}", checkout])
    install = ["make", "-C", checkout, f"-j{os.cpu_count()}", "install", f"PREFIX={prefix}"]
    run(install, env=ENV, timeout=BUILD_DEADLINE)
    shutil.rmtree(checkout)
    spaceimg = [prefix / "sbin/spaceimg", "-d", images, "build", "default"]
    run_fetching(spaceimg, timeout=BUILD_DEADLINE)

    monkeypatch.setattr(harness, "SPACED", prefix / "sbin/spaced")
    monkeypatch.setattr(harness, "SPACECTL", prefix / "bin/spacectl")
    daemon = new_daemon(image_dir=images)
    assert daemon.ctl("run", "python3", "-c", "print(6*7)").stdout == "42\n"
    unit = (prefix / "lib/systemd/system/spaced.service").read_text()
    assert f"ExecStart={prefix}/sbin/spaced -d\n" in unit


def test_the_log_is_rotated_whatever_the_config_holds(new_daemon, tmp_path):
    daemon = new_daemon(wait=False, image_dir=tmp_path)
    daemon.configure(half="edited")
    daemon.audit_log.rename(daemon.dir / "rotated")
    daemon.parent.send_signal(signal.SIGUSR1)

    def logged():
        daemon.ctl("--client", "nobody", "list", status=1)
        return daemon.audit_log.exists() and "refuse" in daemon.audit_log.read_text()

    wait_for(logged, "a line in the new log")
    daemon.ctl("audit", "--verify")


@pytest.mark.parametrize("abstract", [False, True])
def test_a_service_manager_is_told_when_requests_are_answered(new_daemon, tmp_path, abstract):
    daemon = new_daemon(start=False, image_dir=tmp_path)
    path = str(daemon.dir / "notify")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind("\0" * abstract + path)
        manager.settimeout(DEADLINE)
        daemon.environment["NOTIFY_SOCKET"] = "@" * abstract + path
        daemon.launch()
        assert manager.recv(100) == b"READY=1"
    assert daemon.answers()


def test_completion(daemon):
    sandbox = daemon.create("--name", "box", "--label", "name=label")
    script = """source "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
        _spacectl; echo "${COMPREPLY[@]}" """

    def complete(line):
        words = [SPACECTL, "-s", daemon.socket, *line.split(" ")]
        done = run(["bash", "-c", script, TOP / "etc/spacectl.bash", *words], cwd=BUILD)
        assert done.stderr == ""
        return set(done.stdout.split())

    assert complete("sn") == {"snapshot", "snapshots"}
    assert complete("help l") == {"list", "ls", "logs"}
    assert complete("exec --t") == {"--tty", "--timeout"}
    assert complete("create --template ") == {"default", "work"}
    assert complete("volume ") == {"create", "list", "rm"}
    daemon.ctl("volume", "create", "cache")
    assert complete("volume rm ") == complete("run --volume ") == {"cache"}
    daemon.ctl("volume", "rm", "cache")
    for line in "exec ", "exec -i -u root ", "rollback --cold ", "rm other ", "policy --sandbox ":
        assert complete(line) == {"box", sandbox.id}, line
    for line in "exec box ", "exec box -- ls --", "exec -u ", "create ":
        assert complete(line) == set(), line
