"""shell and exec -t, on a real terminal."""

import pytest

pytestmark = pytest.mark.sanitized

PROMPT = r"# $"


@pytest.fixture
def shell(daemon, terminal):
    def start(sandbox, **size):
        session = terminal(daemon.command(["shell", sandbox], {}), **size)
        session.expect(PROMPT)
        return session

    return start


def test_shell_is_a_terminal_and_returns_its_status(shell, sandbox):
    session = shell(sandbox, rows=31, columns=97)
    assert session.modes() != session.original_modes
    session.type("echo $(tty) $TERM $(stty size)\r")
    session.expect(r"/dev/pts/\d+ xterm\S* 31 97\r\n")
    session.type("exit 5\r")
    assert session.wait() == 5
    assert session.modes() == session.original_modes


def test_resize_signals_the_foreground_job(shell, sandbox):
    session = shell(sandbox)
    job = "trap 'stty size; exit' WINCH; echo \\$((6*7)); while :; do sleep 0.1; done"
    session.type(f'sh -c "{job}"\r')
    session.expect(r"42\r\n")
    session.resize(50, 132)
    session.expect(r"50 132\r\n")


@pytest.mark.once
def test_ctrl_c_ends_the_job_and_not_the_shell(shell, sandbox):
    session = shell(sandbox)
    session.type("echo $((6*7)) >/tmp/said; tail -f /tmp/said\r")
    session.expect(r"42\r\n")
    session.type("\x03")
    session.expect(PROMPT)
    session.type("echo status=$?\r")
    session.expect("status=130")
    # An end of file typed before readline has the terminal reaches it as a NUL.
    session.expect(PROMPT)
    session.type("\x04")
    assert session.wait() == 0


@pytest.mark.once
def test_full_screen_editor(shell, work_sandbox):
    session = shell(work_sandbox, rows=24)
    session.type("vim.tiny -N /root/note\r")
    session.expect(r"\x1b\[24;1H.*note")
    session.type("ifirst\rsecond")
    session.expect("second")
    session.resize(40, 120)
    session.expect(r"\x1b\[40;1H")
    session.type("\x1b:1\rA line\x1b:wq\r")
    session.expect(PROMPT)
    assert work_sandbox.sh("cat /root/note") == "first line\nsecond"


def test_terminal_is_restored_when_the_sandbox_goes(shell, sandbox):
    session = shell(sandbox)
    sandbox.destroy()
    assert session.wait() == 125
    assert session.modes() == session.original_modes


def test_detached_terminal_is_attached(daemon, sandbox, terminal):
    pid = sandbox.sh("echo ready; read name; echo hello $name; exit 4", flags=["-dit"])
    session = terminal(daemon.command(["attach", sandbox, pid], {}))
    session.expect("ready")
    session.type("world\r")
    session.expect("hello world")
    assert session.wait() == 4


def test_t_needs_no_terminal_on_the_host(sandbox):
    done = sandbox.exec("sh", "-c", "test -t 1 && echo yes >&2", flags=["-t"], text=False)
    assert done.stdout == b"yes\r\n"
    sandbox.sh("test -t 1", status=1)
