"""This host behind overlays, where apt installs packages and nothing outlasts the test.

A script stands in for systemctl, so that the packages' own scripts start and stop the daemon.
It is far cheaper than the KVM lab, which has the real systemd.
"""

import contextlib
import os
import subprocess
from collections.abc import Callable, Iterator

from harness import DEADLINE, Daemon, Result, run, run_fetching

# An installed spaced stays out of sight, and only the locks on uids are shared with it.
MOUNT = """cd "$1"
for dir in /usr /etc /var/lib /var/log /var/cache; do
    mkdir -p "upper$dir" "work$dir"
    mount -t overlay -o "lowerdir=$dir,upperdir=$1/upper$dir,workdir=$1/work$dir" overlay $dir
done
for pair in state:/var/lib/spaced logs:/var/log/spaced config:/etc/spaced; do
    mkdir -p "${pair%:*}" "${pair#*:}"
    mount --bind "${pair%:*}" "${pair#*:}"
done
mkdir -p run/systemd/system
(umask 077; touch /run/spaced.uids run/spaced.uids)
mount --bind /run/spaced.uids run/spaced.uids
mount --rbind run /run
install systemctl /usr/bin/systemctl
rm -f /usr/sbin/policy-rc.d
echo ready
exec cat
"""

SYSTEMCTL = """#!/bin/sh
case " $* " in
*" is-enabled "*) echo enabled ;;
*" is-active "*) test -e /run/pid ;;
*" restart "*) systemctl stop spaced && systemctl start spaced ;;
*" start "*)
    [ ! -e /run/pid ] || exit 0
    setsid $(sed -n 's/^ExecStart=//p' /lib/systemd/system/spaced.service) \
        </dev/null >>{log} 2>&1 &
    echo $! >/run/pid
    socket=$(sed -n 's/^socket: //p' /etc/spaced/spaced.yaml)
    until spacectl -s "$socket" list >/dev/null 2>&1; do kill -0 $! || exit; sleep 0.1; done ;;
*" stop "*)
    [ -e /run/pid ] || exit 0
    kill "$(cat /run/pid)"
    flock /var/lib/spaced/lock rm /run/pid ;;
esac
"""


@contextlib.contextmanager
def overlay_host(daemon: Daemon) -> Iterator[Callable[..., Result]]:
    """Gives a function that runs a script there, and insists that it succeeds.

    The daemon, which is never launched, lends its state folder and its log.  The files that
    are installed lie beneath its folder "upper", and /etc/spaced is its folder "config".
    With `fetching`, a script can download Debian's packages, and must not start the daemon.
    """
    (daemon.dir / "systemctl").write_text(SYSTEMCTL.format(log=daemon.log_file))
    argv = ["unshare", "--mount", "--propagation=private", "sh", "-ec", MOUNT, "sh", daemon.dir]
    with subprocess.Popen(
        [str(word) for word in argv], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as holder:
        assert holder.stdout is not None and holder.stdout.readline() == "ready\n"
        env = os.environ | {
            "PATH": "/usr/sbin:/usr/bin",
            "DEBIAN_FRONTEND": "noninteractive",
            "SPACED_SOCKET": str(daemon.socket),
        }

        def shell(script: str, fetching: bool = False) -> Result:
            enter = ["nsenter", f"--mount=/proc/{holder.pid}/ns/mnt", "sh", "-ec", script]
            if fetching:
                return run_fetching(enter, timeout=5 * DEADLINE, env=env)
            return run(enter, timeout=5 * DEADLINE, env=env)

        try:
            yield shell
        finally:
            shell("systemctl stop spaced")
