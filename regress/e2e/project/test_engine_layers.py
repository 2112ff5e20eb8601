"""What make lint checks of the engine's folders, on a small engine made here."""

import sys

import pytest

from harness import TOP, run

pytestmark = pytest.mark.once


def check(folder, sources):
    for module, text in sources.items():
        source = folder / f"{module}.c"
        source.parent.mkdir(exist_ok=True)
        source.write_text(text)
        source.with_suffix(".h").touch()
    for module in sources:
        run(["cc", f"-I{folder}", "-c", "-o", folder / f"{module}.o", folder / f"{module}.c"])
    script = TOP / "scripts/layers.py"
    return run([sys.executable, script, folder, folder, "low", "high"], status=None)


def defines(name, *calls):
    declared = "".join(f"void {call}(void);" for call in calls)
    return f"{declared} void {name}(void) {{ {''.join(f'{call}();' for call in calls)} }}"


def ring(size):
    return {f"low/m{n}": f'#include "low/m{(n + 1) % size}.h"\nint v{n};' for n in range(size)}


def test_calls_downwards_and_a_small_cycle_pass(tmp_path):
    sources = {"low/a": defines("a"), "high/b": defines("b", "a"), "top": defines("top", "a", "b")}
    assert check(tmp_path, sources | ring(6)).returncode == 0


@pytest.mark.parametrize(
    ("low", "fault"),
    [
        (defines("a", "b"), "low/a uses b of high/b, which is in a higher layer"),
        ('#include "high/b.h"\nint a;', "low/a includes high/b, which is in a higher layer"),
    ],
    ids=["call", "include"],
)
def test_going_upwards_fails(tmp_path, low, fault):
    done = check(tmp_path, {"low/a": low, "high/b": defines("b")})
    assert done.returncode == 1 and fault in done.stderr


def test_a_large_cycle_fails(tmp_path):
    done = check(tmp_path, ring(7))
    assert done.returncode == 1 and "a cycle has more than 6 modules" in done.stderr
