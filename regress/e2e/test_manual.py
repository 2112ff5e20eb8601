"""The manual has every command, flag and key, and its examples of config are valid."""

import re
import textwrap

import pytest

from harness import SPACECTL, SPACED, SPACEIMG, TOP, run

pytestmark = pytest.mark.once


def page(name):
    return (TOP / "man" / name).read_text()


def flags_of(mdoc):
    return {f"-{flag}" for flag in re.findall(r"\bFl ([\w-]+)", mdoc)}


def entries(mdoc):
    """The head of each item in a list, which may go on until Xc."""
    return "\n".join(re.findall(r"^\.It Xo\n(?s:.*?)\.Xc|^\.It .*", mdoc, re.MULTILINE))


def test_spacectl_commands_and_flags():
    manual, helps = page("spacectl.1"), run([SPACECTL, "help"]).stdout
    commands = re.findall(r"^  ([a-z]+)(?:, ([a-z]+))? ", helps, re.MULTILINE)
    assert len(commands) > 20
    assert {name for name, _ in commands} <= set(re.findall(r"\bCm (\w+)", entries(manual)))
    assert {alias for _, alias in commands if alias} <= set(re.findall(r"\bCm (\w+)", manual))
    helps += "".join(run([SPACECTL, "help", name]).stdout for name, _ in commands)
    rows = re.findall(r"^  (?:(-\w), | {4})(--[\w-]+)", helps, re.MULTILINE)
    flags = {flag for row in rows for flag in row if flag}
    assert len(flags) > 40 and flags - flags_of(manual) == set()


def test_spaced_flags():
    usage = run([SPACED, "-?"], status=2).stderr
    flags = {f"-{letter}" for group in re.findall(r"\[-(\w+)", usage) for letter in group}
    assert len(flags) > 3 and flags - flags_of(entries(page("spaced.8"))) == set()


def test_spaceimg_commands_and_flags():
    usage, manual = run([SPACEIMG], status=2).stderr, entries(page("spaceimg.8"))
    commands = set(re.findall(r"dir\] (\w+)", usage))
    assert len(commands) > 3 and commands <= set(re.findall(r"\bCm (\w+)", manual))
    assert set(re.findall(r"\[(-[\w-]+)", usage)) - flags_of(manual) == set()


def test_config_keys():
    source = "".join(path.read_text() for path in TOP.glob("common/*.c"))
    lists = re.findall(r"const keys\[\] = \{(.*?)\}", source, re.DOTALL)
    assert len(lists) == len(re.findall(r"\tydoc_keys\(", source)) > 10
    keys = set(re.findall(r'"(\w+)"', "".join(lists)))
    lines = re.findall(r"^\.(?:Ss|It|Ic) .*", page("spaced.yaml.5"), re.MULTILINE)
    assert keys - set(re.findall(r"\w+", " ".join(lines))) == set()


def examples():
    for path in TOP / "README.md", *sorted(TOP.glob("docs/*.md")):
        for n, text in enumerate(re.findall(r"```yaml\n(.*?)```", path.read_text(), re.DOTALL)):
            yield pytest.param(text, id=f"{path.name}-{n}")
    for path in sorted(TOP.glob("man/*")):
        for n, text in enumerate(re.findall(r"\.Bd -literal.*\n((?s:.*?))\.Ed", path.read_text())):
            if re.match(r"[a-z_]+:", text):
                yield pytest.param(text.replace("\\e", "\\"), id=f"{path.name}-{n}")
    for path in sorted(TOP.glob("etc/*.yaml")):
        yield pytest.param(path.read_text(), id=path.name)


@pytest.mark.parametrize("text", examples())
def test_config_example(tmp_path, text):
    """Files and groups that an example only names may be missing, and that is found last."""
    (config := tmp_path / "spaced.yaml").write_text(textwrap.dedent(text))
    verdict = run([SPACED, "-n", "-f", config], status=None).stderr.splitlines()[-1]
    assert re.search(r"configuration OK|No such file|no (Unix )?group|install firecracker", verdict)
