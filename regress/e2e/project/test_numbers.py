"""The protocols' numbers are given in ranges, which must not run into each other."""

import re

import pytest

from harness import TOP, run

pytestmark = pytest.mark.once


@pytest.mark.parametrize(
    ("header", "enum"),
    [
        ("ipc/attr.h", "attr_key"),
        ("proto/agent.h", "agent_msg"),
        ("proto/ctl.h", "ctl_msg"),
        ("proto/monitor.h", "monitor_msg"),
    ],
)
def test_no_two_names_share_a_number(header, enum):
    compiler = "cc", "-xc", "-D_GNU_SOURCE", f"-I{TOP}/common"
    text = run([*compiler, "-E", "-P", TOP / "common" / header]).stdout
    members = re.search(rf"enum {enum} {{(.*?)}}", text, re.S)[1]
    cases = "".join(f"case {name}:;" for name in re.findall(r"(?:^|,)\s*(\w+)", members))
    assert cases.count("case") > 10
    program = f'#include "{header}"\nvoid f(int n) {{ switch (n) {{ {cases} }} }}'
    run([*compiler, "-fsyntax-only", "-"], input=program)
