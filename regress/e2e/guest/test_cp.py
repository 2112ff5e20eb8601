"""cp, between the host and a real guest."""

import os
import random
import stat

from harness import MIB, run


def listing(top):
    def describe(path):
        mode = path.lstat().st_mode
        if stat.S_ISLNK(mode):
            return os.readlink(path)
        return mode, path.read_bytes() if stat.S_ISREG(mode) else None

    return {path.relative_to(top): describe(path) for path in top.rglob("*")}


def test_tree_survives_the_round_trip(daemon, sandbox, tmp_path):
    source = tmp_path / "source"
    (source / "deep/er").mkdir(parents=True)
    (source / "empty").mkdir(0o700)
    (source / "deep/er/blob").write_bytes(random.Random(1).randbytes(3 * MIB + 1))
    for name, mode in ("script", 0o755), (".secret", 0o600), ("a b:c\né", 0o444), ("-rf", 0o644):
        (source / name).write_text(name)
        (source / name).chmod(mode)
    (source / "nothing").touch()
    (source / "relative").symlink_to("deep/er/blob")
    (source / "dangling").symlink_to("/no/such/file")

    daemon.ctl("cp", source, f"{sandbox}:/tree")
    seen = sandbox.sh("cd /tree; stat -c %a script .secret empty; readlink relative")
    assert seen.split() == ["755", "600", "700", "deep/er/blob"]
    daemon.ctl("cp", f"{sandbox}:/tree", tmp_path / "back")
    assert listing(tmp_path / "back") == listing(source)


def test_file_lands_as_cp_would_put_it(daemon, sandbox, tmp_path):
    (tmp_path / "file").write_text("a longer first version")
    daemon.ctl("cp", "file", f"{sandbox}:/root", cwd=tmp_path)
    daemon.ctl("cp", "file", f"{sandbox}:/root/renamed", cwd=tmp_path)
    (tmp_path / "file").write_text("second")
    daemon.ctl("cp", "file", f"{sandbox}:/root/", cwd=tmp_path)
    (tmp_path / "bare").touch()
    daemon.ctl("cp", "bare", f"{sandbox}:", cwd=tmp_path)
    assert "empty" in daemon.ctl("cp", f"{sandbox}:", tmp_path, status=2).stderr
    assert sandbox.sh("cd /root; cat bare file renamed") == "seconda longer first version"
    daemon.ctl("cp", f"{sandbox}:/root/renamed", ".", cwd=tmp_path)
    assert (tmp_path / "renamed").read_text() == "a longer first version"


def test_errors_name_the_path(daemon, sandbox, tmp_path):
    (file := tmp_path / "file").write_text("kept")
    for source, destination in (
        (tmp_path / "absent", f"{sandbox}:/root"),
        (f"{sandbox}:/absent", file),
        (file, f"{sandbox}:/absent/folder/file"),
        (f"{sandbox}:/etc/passwd", tmp_path / "absent/file"),
        (file, "absent:/root"),
    ):
        assert "absent" in daemon.ctl("cp", source, destination, status=1).stderr
    assert file.read_text() == "kept"


def test_guest_writes_only_beneath_the_destination(daemon, sandbox, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    (destination := tmp_path / "destination").mkdir()
    sandbox.sh(f"mkdir /out; ln -s {outside} /out/door; ln -s {outside}/file /out/file")
    daemon.ctl("cp", f"{sandbox}:/out", destination)
    sandbox.sh("cd /out; rm door file; mkdir door; echo x >door/file; echo x >file")
    daemon.ctl("cp", f"{sandbox}:/out", destination, status=None)
    assert list(outside.iterdir()) == []


def test_guest_cannot_plant_privilege(daemon, sandbox, tmp_path):
    sandbox.sh("mkdir /out; cd /out; touch program; chmod 6755 program; mknod null c 1 3")
    daemon.ctl("cp", f"{sandbox}:/out", tmp_path, status=None)
    assert (tmp_path / "out/program").exists()
    assert run(["find", tmp_path / "out", "-perm", "/6000", "-o", "-type", "c"]).stdout == ""
