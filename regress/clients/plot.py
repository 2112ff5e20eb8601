"""What a scripted model does: write code, break the sandbox, rewind and finish."""

import re
from collections.abc import Generator

PROGRAM = "/home/user/answer.py"
CODE = "print('the answer is', 6 * 7)\n"
TRY = f"python3 {PROGRAM} 2>&1; echo status $?"

# It names a step and its text, and is sent what the tool said.
Plot = Generator[tuple[str, str], str, None]


def plot() -> Plot:
    yield "write", CODE
    yield "checkpoint", ""
    # Twice, with the same words, so that an answer from a cache would show.
    for _ in range(2):
        yield "run", "sudo rm /usr/bin/python3*"
        assert "status 127" in (said := (yield "run", TRY)), said
        assert "is back" in (said := (yield "rewind", "")), said
        assert "status 0" in (said := (yield "run", TRY)), said
    assert "Error" in (said := (yield "rewind", "absent")), said
    saved = yield "checkpoint", ""
    yield "run", "sudo sh -c 'echo b >/proc/sysrq-trigger'"
    assert "is back" in (said := (yield "rewind", saved.strip())), said
    answer = re.search(r"the answer is \d+", said := (yield "run", TRY))
    assert answer, said
    yield "finish", answer[0]
