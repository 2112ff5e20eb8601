"""spaced -n on files as people write them.  regress/unit/config.c has each key's cases."""

import re

import pytest

from harness import IMAGES, MIB, SPACED, TOP, run


@pytest.fixture
def check(tmp_path):
    """Checks a file's bytes, and returns what was said after the file's name."""

    def check_bytes(data, status=0):
        path = tmp_path / "spaced.yaml"
        path.write_bytes(data)
        said = run([SPACED, "-n", "-f", path], status=status).stderr
        assert list(tmp_path.iterdir()) == [path]
        if status != 0:
            assert re.fullmatch(rf"(spaced: )?{re.escape(str(path))}:\d+: [^\0-\x1f]+\n", said)
        return said.partition(f"{path}:")[2]

    return check_bytes


@pytest.fixture
def preamble(tmp_path):
    """Two lines that keep clear of this host's own state."""
    return f"state_dir: {tmp_path}/state\nimage_dir: {IMAGES}\n"


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_example_however_it_was_saved(check, preamble, encoding, newline):
    example = (TOP / "etc/spaced.yaml").read_text()
    text = preamble + re.sub(r"(?m)^(state|image)_dir:.*\n", "", example)
    check(text.replace("\n", newline).encode(encoding))

    wrong = text.replace("  pool:", "  poll:")
    line = wrong[: wrong.index("poll:")].count("\n") + 1
    said = check(wrong.replace("\n", newline).encode(encoding), status=1)
    assert said == f'{line}: unknown key "poll" in default; did you mean "pool"?\n'


def test_manuals_example(check, preamble):
    page = (TOP / "man/spaced.yaml.5").read_text()
    example = re.search(r"(?s)\.Sh EXAMPLES.*?\.Bd[^\n]*\n(.*?)\.Ed", page)[1]
    check((preamble + example.replace("corpus", "default")).encode())


@pytest.mark.parametrize(
    "text, said",
    [
        ("vmm:\nvmm:\n", '4: duplicate key "vmm"'),
        ("limits:\n\tdisk: 1G\n", "4: a tab"),
        ("templates:\n  a: {memory: 512}\n", "4: memory: expected a size"),
        ("clients:\n  a: {templates: b}\n", '4: templates: unknown template "b"'),
        ("clients:\n  a: {unix_group: no-such-group}\n", "4: client a: this host has no group"),
        ('socket: "\\e[2J"\n', '3: socket: "\\x1b[2J" is not an absolute path'),
    ],
)
def test_mistake_is_named(check, preamble, text, said):
    assert check((preamble + text).encode(), status=1).startswith(said)


ALIASES = "x-0: &a0 a\n" + "".join(f"x-{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(30))
ABSURD = {
    "larger than": "#" * 50 * MIB,
    "levels deep": "[" * MIB,
    "too many values": ALIASES,
}


@pytest.mark.parametrize("said", ABSURD)
def test_absurd_file_is_refused(check, said):
    assert said in check(ABSURD[said].encode(), status=1)


def test_endless_or_missing_file_is_refused(tmp_path):
    assert "larger than" in run([SPACED, "-n", "-f", "/dev/zero"], status=1).stderr
    assert "No such file" in run([SPACED, "-n", "-f", tmp_path / "none"], status=1).stderr
