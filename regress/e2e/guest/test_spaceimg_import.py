"""spaceimg import, on OCI images that are made here."""

import base64
import json
import os
from pathlib import Path

import pytest

from build_fixtures import registry
from gateway_world import ORIGIN
from harness import IMAGES, run
from oci import PACKERS, entry, folder, hardlink, imports, oci_image, programs, symlink

pytestmark = pytest.mark.slow

NET_RAW = "\x01\x00\x00\x02\x00\x20" + "\x00" * 14


def imported_root(tmp_path, source):
    imports(tmp_path / "images", "image", source)
    run(["fsck.erofs", f"--extract={tmp_path}/root", tmp_path / "images/image.erofs"])
    return tmp_path / "root"


@pytest.fixture(scope="module")
def importer(tmp_path_factory, module_daemon):
    scratch = tmp_path_factory.mktemp("import")
    base = [
        *programs("/bin/bash", "/usr/bin/id", "/usr/bin/env", "/usr/bin/stat", "/sbin/getcap"),
        symlink("bin/sh", "bash"),
        entry("etc/passwd", b"root:x:0:0::/root:/bin/sh\napp:x:700:701::/home/app:/bin/sh\n"),
        entry("etc/profile", b"PATH=/bin; for f in /etc/profile.d/*.sh; do . $f; done"),
        folder("etc/profile.d"),
        folder("srv/app", uid=700, gid=701, mode=0o750),
        *[entry(f"data/{name}") for name in ("kept", "gone", "tree/gone", "opaque/old")],
        folder("run/app", uid=700, mode=0o770),
        entry("run/app/seed", b"seed", uid=700, mode=0o640),
        entry("var/lib/app/data", b"small", uid=700, mode=0o600),
        entry("var/lib/large/data", bytes(9 << 20)),
        entry("opt/setuid", mode=0o4755, uid=700),
        entry("opt/capable", pax_headers={"SCHILY.xattr.security.capability": NET_RAW}),
    ]
    changes = [
        *[entry(f"data/{name}") for name in (".wh.gone", ".wh.tree", "opaque/.wh..wh..opq")],
        entry("data/opaque/new"),
        entry("opt/it's/tool", b"#!/bin/sh\necho found", mode=0o755),
    ]
    variables = ["PATH=/opt/it's:/usr/bin:/bin", "ODD=a b\n$c=é", "A=image", "B=image", "C=image"]
    show = 'echo "$(id -u) $PWD $HOME [$0] [$*]" >/dev/stdout'
    settings = {"Entrypoint": ["sh", "-c", show, ""], "Cmd": ["by", "default"]}
    settings |= {"User": "app", "WorkingDir": "/srv/app", "Volumes": {"/not/there": {}}}
    glibc = oci_image(scratch / "glibc", base, changes, Env=variables, **settings)
    busybox = entry("busybox", Path("/bin/busybox").read_bytes(), mode=0o755)
    elsewhere = symlink("var", "/data/var"), entry("data/var/lib/file", b"there")
    static = oci_image(
        scratch / "static", [busybox, *elsewhere], User="65532:65533", WorkingDir="/not/yet"
    )
    imports(scratch / "images", "glibc", glibc)
    imports(scratch / "images", "static", static)
    small = {"memory": "128M", "pool": 0}
    templates = {
        "default": {
            "image": "glibc",
            "env": {"B": "template", "C": "template"},
            "disk": "72M",
            **small,
        },
        "static": {"image": "static", **small},
    }
    return module_daemon(image_dir=scratch / "images", templates=templates)


@pytest.fixture(scope="module")
def glibc(importer):
    return importer.create()


def test_variables_are_kept_and_give_way(glibc):
    out = glibc.sh('echo "$ODD|$A|$B|$C"', flags=["-e", "C=command"])
    assert out == "a b\n$c=é|image|template|command"
    assert glibc.exec("tool").stdout == "found\n"
    assert glibc.exec("bash", "-lc", "tool").stdout == "found\n"


def test_user_and_working_folder_are_kept(glibc, importer, tmp_path):
    who = "echo $(id -u):$(id -g) $PWD $HOME"
    assert glibc.sh(who) == "0:0 /srv/app /root"
    assert glibc.sh(who, flags=["-u", "-"]) == "700:701 /srv/app /home/app"
    assert glibc.sh("pwd", flags=["-w", "/data"]) == "/data"
    (tmp_path / "file").touch()
    importer.ctl("cp", tmp_path / "file", f"{glibc}:copied")
    glibc.sh("test -f /srv/app/copied")


def test_the_entry_point_runs_as_under_docker(glibc):
    entrypoint = "/run/spaced/bin/entrypoint"
    assert glibc.exec(entrypoint).stdout == "700 /srv/app /home/app [] [by default]\n"
    assert glibc.exec(entrypoint, "own").stdout == "700 /srv/app /home/app [] [own]\n"


def test_a_user_with_no_account_has_group_0(glibc):
    assert glibc.sh("id -G", flags=["-u", "1001"]) == "0"


def test_what_an_image_has_in_run_and_var_lib_is_there(glibc):
    paths = "/run/app /run/app/seed /var/lib/app/data /var/lib/large/data /not/there"
    owners = glibc.sh(f"stat -c %u:%a {paths}").split()
    assert owners == ["700:770", "700:640", "700:600", "0:644", "0:755"]
    assert glibc.sh("echo $(</run/app/seed) $(</var/lib/app/data)") == "seed small"
    kinds = glibc.sh("stat -f -c %T /var/lib/app /var/lib/large").split()
    assert kinds == ["ext2/ext3", "overlayfs"]


def test_whiteouts_remove_files(glibc):
    listed = glibc.sh("shopt -s globstar dotglob; cd /data; echo **")
    assert listed.split() == ["kept", "opaque", "opaque/new"]


def test_owners_modes_and_capabilities_are_kept(glibc):
    assert glibc.sh("stat -c %u:%a / /srv/app /opt/setuid").split() == [
        "0:755",
        "700:750",
        "700:4755",
    ]
    assert "cap_net_raw=ep" in glibc.sh("/sbin/getcap /opt/capable")


def test_one_static_program_and_no_shell(importer):
    sandbox = importer.create("--template", "static")
    assert sandbox.exec("/busybox", "pwd").stdout == "/not/yet\n"
    assert "uid=65532 gid=65533" in sandbox.exec("/busybox", "id", flags=["-u", "-"]).stdout
    assert sandbox.exec("/busybox", "cat", "/var/lib/file").stdout == "there"
    sandbox.exec("sh", status=127)


@pytest.mark.parametrize("packing", PACKERS)
def test_layers_may_be_packed_in_any_way(tmp_path, packing):
    source = oci_image(tmp_path / "oci", [entry("file", b"text")], packing=packing)
    assert (imported_root(tmp_path, source) / "file").read_text() == "text"


@pytest.mark.parametrize("transport", ["docker-archive", "oci-archive", "dir"])
def test_other_sources(tmp_path, transport):
    source = f"{transport}:{tmp_path}/a copy"
    run(["skopeo", "copy", oci_image(tmp_path / "oci", [entry("file", b"text")]), source])
    assert (imported_root(tmp_path, source) / "file").read_text() == "text"


@pytest.mark.parametrize(
    ("own", "version"),
    [(None, "1.1"), (b"[user]\nname = a", "1.1"), (b"[http]\nversion = HTTP/2\n", "2")],
)
def test_git_avoids_http2_unless_the_image_asks_for_it(tmp_path, own, version):
    layer = [entry("etc/gitconfig", own) if own else folder("etc")]
    config = imported_root(tmp_path, oci_image(tmp_path / "oci", layer)) / "etc/gitconfig"
    assert run(["git", "config", "-f", config, "http.version"]).stdout == f"HTTP/{version}\n"
    assert config.read_bytes().endswith(own or b"") and config.stat().st_mode & 0o777 == 0o644


UP = "../" * 20
ESCAPES = {
    "dots": lambda out: [[entry(f"{UP}{out}/file", b"x"), entry(f"{UP}{out}/new")]],
    "absolute": lambda out: [[entry(f"{out}/file", b"x")]],
    "link": lambda out: [[symlink("l", out), entry("l/file", b"x"), folder("l/new")]],
    "earlier link": lambda out: [[symlink("l", f"{UP}{out}")], [entry("l/file", b"x")]],
    "link to file": lambda out: [[symlink("l", out / "file")], [entry("l", b"x")]],
    "mode": lambda out: [[symlink("l", out)], [folder("l/", mode=0o777, uid=1)]],
    "hard link": lambda out: [[hardlink("l", f"{UP}{out}/file")]],
    "whiteout": lambda out: [[symlink("l", out)], [entry("l/.wh.file")]],
    "opaque": lambda out: [[symlink("l", out)], [entry("l/.wh..wh..opq")]],
    "root": lambda out: [[symlink(".", out)], [entry("file", b"x")]],
    "settings": lambda out: [[symlink(".spaced-image", out / "file")]],
    "etc": lambda out: [[symlink("etc", out)]],
    "git": lambda out: [[symlink("etc/gitconfig", out / "file")]],
    "profiles": lambda out: [[symlink("etc/profile.d", out)]],
    "profile": lambda out: [[symlink("etc/profile.d/00-spaced-image.sh", out / "file")]],
}


@pytest.mark.parametrize("escape", ESCAPES)
def test_layers_reach_nothing_outside(tmp_path, escape):
    def state():
        return {p: (p.lstat().st_ctime_ns, p.lstat().st_size) for p in [out, *out.rglob("*")]}

    (out := tmp_path / "outside").mkdir()
    (out / "profile.d").mkdir()
    (out / "file").write_text("the host's own")
    before, images = state(), tmp_path / "images"
    source = oci_image(tmp_path / "oci", *ESCAPES[escape](out), Env=["PATH=/bin"])
    # Releases of skopeo differ in which of these they refuse, and which they keep inside.
    done = imports(images, "image", source, status=None)
    assert state() == before
    if done.returncode != 0:
        assert "cannot unpack" in done.stderr
    else:
        assert b"the host's own" not in (images / "image.erofs").read_bytes()


def test_an_image_cannot_drive_the_terminal(tmp_path):
    trick = "\x1b]0;title\x07\x9b2J"
    for source in [
        oci_image(tmp_path / "name", [entry(trick), entry(f"{trick}/under/a/file")]),
        oci_image(tmp_path / "platform", [entry("file")], architecture=trick),
    ]:
        errors = imports(tmp_path / "images", "image", source, status=1).stderr
        assert "title" in errors and errors.replace("\n", "").isprintable()


def test_bad_sources_are_named_and_keep_the_old_image(tmp_path):
    images, layer = tmp_path / "images", [entry("file", bytes(9999))]
    imports(images, "image", oci_image(tmp_path / "good", layer))
    before = {path: path.stat().st_ino for path in images.iterdir()}
    corrupt = oci_image(tmp_path / "corrupt", layer, packing="")
    blob = max((tmp_path / "corrupt/blobs/sha256").iterdir(), key=os.path.getsize)
    blob.write_bytes(blob.read_bytes().replace(bytes(9000), b"x" * 9000, 1))
    for source, text in [
        ("python:3", "write docker://python:3"),
        (f"oci:{tmp_path}/absent", "there is no"),
        (corrupt, "Digest did not match"),
        (oci_image(tmp_path / "arm", layer, architecture="arm64"), 'is for "linux/arm64"'),
        (oci_image(tmp_path / "nul", layer, Env=["A=\0user=0"]), "holds a NUL"),
        (oci_image(tmp_path / "big", layer, Env=["A=" + "a" * 99999] * 11), "settings exceed"),
    ]:
        assert text in imports(images, "image", source, status=1).stderr
    assert {path: path.stat().st_ino for path in images.iterdir()} == before


def test_a_piped_archive(tmp_path):
    source = oci_image(tmp_path / "oci", [entry("file", b"piped")])
    run(["skopeo", "copy", source, f"docker-archive:{tmp_path}/saved"])
    saved = (tmp_path / "saved").read_bytes()
    imports(tmp_path / "images", "image", "docker-archive:/dev/stdin", input=saved)
    assert b"piped" in (tmp_path / "images/image.erofs").read_bytes()


def test_the_signature_policy_holds_for_a_folder(tmp_path):
    source = oci_image(tmp_path / "oci", [entry("file")])
    policy = {"default": [{"type": "insecureAcceptAnything"}]}
    policy["transports"] = {"oci": {f"{tmp_path}/oci": [{"type": "reject"}]}}
    (settings := tmp_path / ".config/containers").mkdir(parents=True)
    (settings / "policy.json").write_text(json.dumps(policy))
    done = imports(tmp_path / "images", "image", source, status=1, env={"HOME": str(tmp_path)})
    assert "rejected by policy" in done.stderr


def test_a_registry_is_asked_with_roots_logins_but_not_by_root(world, tmp_path):
    at, source = f"{ORIGIN}:5000", oci_image(tmp_path / "oci", [entry("file", b"pulled")])
    (trusted := tmp_path / f".config/containers/certs.d/{at}").mkdir(parents=True)
    (trusted / "ca.crt").write_bytes(world.authority.cert.read_bytes())
    (tmp_path / ".docker").mkdir()
    (helper := tmp_path / "docker-credential-mine").touch(0o700)
    helper.write_text("""#!/bin/sh\necho '{"Username": "me", "Secret": "opensesame"}'\n""")
    login = {"auths": {at: {"auth": base64.b64encode(b"me:opensesame").decode()}}}
    environment = {"HOME": str(tmp_path), "PATH": f"{tmp_path}:{os.environ['PATH']}"}

    # A fetcher that was root would get through this rule.
    no_root = "add table ip t; add chain ip t c { type filter hook output priority 0; }; "
    no_root += "add rule ip t c tcp flags syn tcp dport 5000 meta skuid 0 reject"
    with registry(world, tmp_path, login="me:opensesame"), world.host.enter():
        copy = "skopeo", "copy", "--dest-tls-verify=false", "--dest-creds=me:opensesame"
        run([*copy, source, f"docker://{at}/private"])
        run(["nft", no_root])
        try:
            for settings, status in ({}, 1), (login, 0), ({"credHelpers": {at: "mine"}}, 0):
                (tmp_path / ".docker/config.json").write_text(json.dumps(settings))
                imports(tmp_path / "images", "i", f"docker://{at}/private", status, env=environment)
        finally:
            run(["nft", "delete table ip t"])
    assert b"pulled" in (tmp_path / "images/i.erofs").read_bytes()


def test_an_older_releases_folder_stays_as_it_is(tmp_path):
    """Its initramfs lacks the builder's program."""
    (images := tmp_path / "images").mkdir()
    run(["cp", "-a", *(IMAGES / name for name in (".kernel", "spaced-builder.erofs")), images])
    for name in "vmlinux", "initramfs":
        (images / name).write_text("old")
    imports(images, "image", oci_image(tmp_path / "oci", [entry("file", b"imported")]))
    assert b"imported" in (images / "image.erofs").read_bytes()
    assert (images / "initramfs").read_text() == "old"
