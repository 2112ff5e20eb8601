"""spacectl build, with Debian's buildah in real builders."""

import json
import os
import signal

import pytest

import oci
from build_fixtures import (
    BUNDLE,
    PATH,
    PATIENCE,
    REGISTRY,
    build,
    building_api,
    context,
    image_dir,
    push,
    ran,
    registry,
    small_layer,
)
from gateway_fixtures import URL
from harness import MIB, wait_for

slow = pytest.mark.slow
TINY = "FROM localhost/tiny\n"
AGENTS, OTHERS = ("--client", "agents"), ("--client", "others")


@pytest.fixture(scope="module")
def host(world, module_daemon, tmp_path_factory):
    private = [*small_layer(), oci.entry("private", b"not for clients")]
    images = image_dir(tmp_path_factory.mktemp("build"), tiny=small_layer(), private=private)
    templates = {
        "default": {"image": "tiny", "memory": "128M", "disk": "256M", "pool": 0},
        "prepared": {"image": "tiny", "memory": "128M", "pool": 0, "setup": ["touch /done"]},
    }
    daemon = module_daemon(start=False, image_dir=images, templates=templates)
    building_api(world, daemon, build={"disk": "1G"})
    return daemon


def builds(host, *client):
    return [t for t in host.json(*client, "templates") if t["source"] == "build"]


def pins(host):
    return {path.name for path in (host.state_dir / "engine/pins").iterdir()}


def inside(host, template, script, *flags):
    return host.ctl("run", "--template", template, *flags, "sh", "-ec", script).stdout.strip()


def builder_of(host, client):
    """The id of a build that has got to a step which prints "busy"."""
    for line in client.stderr:
        if line == b"busy\n":
            return builds(host)[-1]["id"]
    raise AssertionError("the build ended first")


@pytest.mark.sanitized
def test_a_dockerfile_becomes_a_template(host, tmp_path):
    text = TINY + "ENV GREETING='a b'\nWORKDIR /srv\nCOPY . .\nRUN echo ran | tee made\n"
    files = {".dockerignore": ".env\n", ".env": "SECRET=1", "src/app": "code"}
    done = build(host, "first", context(tmp_path, text, **files))
    assert "\n==> step 5/5 (RUN echo ran | tee made)\nran\n" in done.stderr
    (made,) = (b for b in builds(host) if b["name"] == "first")
    assert done.stdout == f"first:{made['id']}\n"
    assert (made["state"], made["tags"], made["memory"]) == ("ready", ["default"], 128 * MIB)
    shown = inside(host, "first", "echo $GREETING $PWD $(cat made src/app) $(ls -A)")
    assert shown == "a b /srv ran code .dockerignore Dockerfile made src"
    (event,) = (e for e in host.audit(made["id"]) if e["event"] == "build")
    assert (event["template"], event["ok"]) == ("first", True)


@slow
def test_only_what_has_changed_runs_again(host, tmp_path):
    steps = TINY + "RUN date +%s >/one\nCOPY file /file\nRUN cat /file >/two\n"
    first = build(host, "cached", context(tmp_path, steps + "RUN echo a >/last\n", file="1"))
    assert len(ran(first)) == 4
    stamp, before = inside(host, "cached", "cat /one"), pins(host)
    again = build(host, "cached", tmp_path)
    assert ran(again) == [] and "The image is unchanged" in again.stderr
    assert pins(host) == before
    context(tmp_path, steps + "RUN echo b >/last\n")
    assert ran(build(host, "cached", tmp_path)) == ["RUN echo b >/last"]
    (tmp_path / "file").write_text("2")
    assert ran(build(host, "cached", tmp_path))[0] == "COPY file /file"
    assert inside(host, "cached", "echo $(cat /one /two /last)") == f"{stamp} 2b"
    assert inside(host, first.stdout.strip(), "echo $(cat /two /last)") == "1a"

    assert len(ran(build(host, "cached", "--no-cache", tmp_path))) == 4
    fresh = inside(host, "cached", "cat /one")
    assert fresh != stamp
    assert ran(build(host, "cached", tmp_path)) == []
    assert inside(host, "cached", "cat /one") == fresh
    assert host.json("templates", "prune")["freed"] > 0
    assert len(ran(build(host, "cached", tmp_path))) == 4

    def is_trimmed():
        host.ctl("templates", "tag", "cached", "default")
        return [b["tags"] for b in builds(host) if b["name"] == "cached"] == [
            [],
            [],
            [],
            ["default"],
        ]

    wait_for(is_trimmed, "old builds to go")


@slow
def test_a_mounted_file_is_never_stale(host, tmp_path):
    text = TINY + "RUN --mount=type=bind,source=file,target=/mounted cat /mounted >/saw\n"
    for content in "old", "new":
        build(host, "mounted", context(tmp_path, text, file=content))
        assert inside(host, "mounted", "cat /saw") == content


@slow
def test_stages_arguments_and_bases_of_ones_own(host, tmp_path):
    text = (
        "ARG BASE=localhost/tiny\nFROM $BASE AS tools\nARG WORD\nRUN echo $WORD >/word\n"
        "ENV FROM_TOOLS=1\nUSER 1234\nFROM scratch\nCOPY --from=tools /bin /bin\n"
        "COPY --from=tools /word /copied\n"
    )
    (tmp_path / "elsewhere").write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())
    (empty := tmp_path / "empty").mkdir()
    given = "-f", tmp_path / "elsewhere", "--build-arg", "WORD", empty
    environment = os.environ | {"WORD": "hello"}
    build(host, "staged", "-t", "staged:v1", "--memory=192M", *given, env=environment)
    script = "cat /copied; test ! -e /word; grep MemTotal /proc/meminfo | tr -dc 0-9"
    word, kib = inside(host, "staged:v1", script).split()
    assert word == "hello" and 128 << 10 < int(kib) < 192 << 10
    assert int(inside(host, "localhost/staged", script, "--memory=384M").split()[1]) > 300 << 10

    build(host, "staged:tools", "--target=tools", *given, env=environment)
    child = "FROM localhost/staged:tools\nRUN echo $(id -u) $FROM_TOOLS $(cat /word) >/tmp/saw\n"
    build(host, "child", "-f", "-", empty, input=child)
    assert inside(host, "child", "cat /tmp/saw") == "1234 1 hello"
    build(host, "staged:tools", "--target=tools", *given, env=environment | {"WORD": "anew"})
    build(host, "child", "-f", "-", empty, input=child)
    assert inside(host, "child", "cat /tmp/saw") == "1234 1 anew"


@slow
def test_the_default_image_is_a_base(world, new_daemon, tmp_path):
    daemon = new_daemon()
    text = "FROM localhost/default\nUSER user\nRUN sudo sh -c 'git -v >/version; rm /bin/rsync'\n"
    build(daemon, "debian", context(tmp_path, text))
    script = "cat /version; test ! -e /bin/rsync; python3 -c 'print(1)'"
    assert inside(daemon, "debian", script).startswith("git version")


@slow
def test_a_failure_names_its_step_and_keeps_the_old_template(host, tmp_path):
    build(host, "mended", context(tmp_path, TINY + "RUN echo old >/file\n"))
    text = TINY + "RUN echo new >/file\nRUN printf '\\033[2Jwhy not\\n'; exit 3\n"
    done = build(host, "mended", "-q", context(tmp_path, text), status=1)
    *_, output, last = done.stderr.splitlines()
    assert output == "why not" and done.stdout == ""
    assert last.startswith("step 3/3 (RUN printf") and last.endswith("failed: exit status 3")
    assert (builds(host)[-1]["state"], builds(host)[-1]["reason"]) == ("failed", last)
    assert builds(host)[-1]["tags"] == []
    assert inside(host, "mended", "cat /file") == "old"
    mended = build(host, "mended", context(tmp_path, TINY + "RUN echo new >/file\nRUN true\n"))
    assert ran(mended) == ["RUN true"]


@slow
@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("FROM localhost/absent\n", "no image or template named absent"),
        ("FROM localhost/private\n", "no image or template named private"),
        ("FROM localhost/prepared\n", "start from localhost/tiny"),
        ("FROM elsewhere.test/base\n", "groups must allow"),
        (TINY + "FETCH this\n", "FETCH"),
        (TINY + "COPY absent /\n", "absent"),
        ("", "FROM"),
    ],
)
def test_mistakes_are_named(host, tmp_path, text, words):
    done = build(host, "mistaken", *AGENTS, context(tmp_path, text), status=1)
    assert words in done.stderr.splitlines()[-1]


@slow
def test_refusals_come_before_any_work(host, tmp_path):
    folder = context(tmp_path / "context", TINY)
    (tmp_path / "wide").write_text(TINY, "utf-16")
    for args, status, words in [
        (["-t", "Capital", folder], 1, "small letters"),
        (["-t", "default", folder], 1, "template of the config"),
        (["-t", "a", "-t", "b", folder], 2, "one name"),
        (["-t", "a:123456789abc", folder], 1, "like a build's id"),
        ([folder], 2, "with -t"),
        (["-t", "a", tmp_path], 1, "has no Dockerfile"),
        (["-t", "a", folder / "Dockerfile"], 1, "is not a folder"),
        (["-t", "a", "-f", tmp_path / "wide", folder], 1, "not text in UTF-8"),
        (["-t", "a", "--memory=4G", folder], 1, "max.memory"),
        (["-t", "a", "--timeout=2h", folder], 1, "1h at most"),
        (["-t", "a", "--group=vault", folder], 1, "not granted a group"),
    ]:
        assert words in host.ctl(*AGENTS, "build", *args, status=status).stderr
    assert "a" not in [b["name"] for b in builds(host)]


@slow
def test_bases_and_steps_go_through_the_gateway(host, world, origin, tmp_path):
    layer = [*small_layer("/usr/bin/curl"), oci.entry(BUNDLE[1:], b"")]
    text = f"FROM {REGISTRY}/base\nRUN curl -sSf -o /fetched {URL}/file && cat /version >/saw\n"
    folder = context(tmp_path / "context", text)

    def publish(version, **options):
        files = [*layer, oci.entry("version", version)]
        source = oci.oci_image(tmp_path / version.decode(), files, Env=[PATH], **options)
        push(world, source, "base")

    with registry(world, tmp_path):
        publish(b"one")
        assert (
            "must allow" in build(host, "pulled", *AGENTS, "--no-groups", folder, status=1).stderr
        )
        made = build(host, "pulled", *AGENTS, folder).stdout.strip()
        publish(b"two", has_history=False)
        assert ran(build(host, "pulled", *AGENTS, folder)) == []
        assert inside(host, "pulled", "cat /saw", *AGENTS) == "one"
        build(host, "pulled", *AGENTS, "--pull", folder)
    assert inside(host, "pulled", "test -e /fetched; cat /saw", *AGENTS) == "two"
    asked = {e["host"] for e in host.audit(made.partition(":")[2]) if e["event"] == "egress"}
    assert asked == {REGISTRY.partition(":")[0], URL.removeprefix("https://")}


@slow
def test_clients_share_nothing(host, tmp_path):
    folder = context(tmp_path, TINY + "RUN head -c 8 /dev/urandom | od -An -tx1 >/drawn\n")
    theirs = build(host, "same", *AGENTS, folder).stdout.strip()
    drawn = inside(host, "same", "cat /drawn", *AGENTS)
    assert theirs.partition(":")[2] not in json.dumps(builds(host, *OTHERS))
    for name in "same", theirs, f"localhost/{theirs}":
        for args in ["create", "--template"], ["templates", "rm"]:
            assert "no such template" in host.ctl(*OTHERS, *args, name, status=1).stderr
        host.ctl(*OTHERS, "templates", "tag", name, "mine", status=1)
    stolen = context(tmp_path / "stolen", f"FROM localhost/{theirs}\n")
    assert "no such template" in build(host, "stolen", *OTHERS, stolen, status=1).stderr

    assert len(ran(build(host, "same", *OTHERS, folder))) == 1
    assert inside(host, "same", "cat /drawn", *OTHERS) != drawn
    host.ctl(*OTHERS, "templates", "rm", "same")
    host.ctl(*OTHERS, "templates", "prune")
    assert ran(build(host, "same", *AGENTS, folder)) == []
    assert inside(host, "same", "cat /drawn", *AGENTS) == drawn


@slow
def test_a_builder_takes_only_its_files(host, tmp_path):
    folder = context(tmp_path, TINY + "RUN echo busy; sleep 999\n")
    builder = builder_of(host, client := host.spawn(*AGENTS, "build", "-t", "watched", folder))
    assert builder not in host.ctl("list").stdout
    for args in ["exec", builder, "true"], ["branch", builder], ["cp", f"{builder}:/etc", tmp_path]:
        assert "is a builder" in host.ctl(*AGENTS, *args, status=None).stderr
    assert "no such sandbox" in host.ctl(*OTHERS, "destroy", builder, status=1).stderr
    assert (
        "under way" in host.ctl(*AGENTS, "create", f"--template=watched:{builder}", status=1).stderr
    )
    client.send_signal(signal.SIGINT)
    wait_for(lambda: builds(host)[-1]["state"] == "failed", "the build to be cancelled")
    wait_for(lambda: not host.processes("monitor"), "the builder to go")

    builder_of(host, client := host.spawn(*AGENTS, "build", "-t", "watched", folder))
    host.ctl(*AGENTS, "templates", "rm", "watched")
    assert client.wait(PATIENCE) == 1
    assert "watched" not in [b["name"] for b in builds(host)]


HOSTILE = {
    "a huge layer": ("RUN cat /dev/zero >/huge", [], "build.disk, is full"),
    "no end": ("RUN sleep 9999", ["--timeout=40s"], "(RUN sleep 9999) ran past the build's time"),
    "a flood": ("RUN yes | head -n 400000; echo the end; false", [], "the end\nstep 3/3"),
    "a link in the context": ("COPY out/passwd /stolen", [], "failed"),
    "a way up": ("COPY ../../../../etc/shadow /stolen", [], "failed"),
    "the builder's disk": ("RUN mknod /vdb b 254 16 && head -c 1 /vdb", [], "exit status 1"),
    "the builder's mounts": ("RUN mount -t tmpfs none /tmp", [], "exit status"),
    "the builder's memory": ("RUN awk 'BEGIN { for (s = 1; ; s = s s); }'", [], "step 3/3"),
}


@slow
@pytest.mark.parametrize("kind", HOSTILE)
def test_a_hostile_build_harms_only_itself(host, tmp_path, kind):
    step, flags, words = HOSTILE[kind]
    good = context(tmp_path / "good", TINY + "RUN date +%s >/stamp\n")
    if "victim" not in [b["name"] for b in builds(host)]:
        build(host, "victim", *AGENTS, good)
    before = pins(host)
    folder = context(tmp_path / "hostile", TINY + f"RUN echo bad >/stamp\n{step}\n")
    (folder / "out").symlink_to("/etc")
    done = build(host, "victim", *AGENTS, *flags, folder, status=1)
    assert words in done.stderr[-1000:] and len(done.stderr) < 4 * MIB
    assert pins(host) == before
    assert ran(build(host, "victim", *AGENTS, good)) == []
    assert inside(host, "victim", "cat /stamp", *AGENTS).isdigit()


@slow
def test_links_of_an_image_lead_nowhere_in_the_builder(host, tmp_path):
    """Each link aims at what the next build needs of the cache."""
    target = "/var/lib/spaced/storage/overlay-images/images.json"
    links = "/.spaced-image", "/etc/gitconfig", "/etc/profile.d/00-spaced-image.sh"
    text = TINY + "RUN " + " && ".join(f"ln -sf {target} {link}" for link in links)
    build(host, "linked", *AGENTS, context(tmp_path, text))
    assert ran(build(host, "linked", *AGENTS, tmp_path)) == []
    assert inside(host, "linked", "head -c 9 /.spaced-image", *AGENTS) == "version=1"


@slow
def test_tags_and_removal(host, tmp_path):
    before = pins(host)
    old = build(host, "tagged", context(tmp_path, TINY + "RUN echo old >/file\n")).stdout.strip()
    build(host, "tagged", context(tmp_path, TINY + "RUN echo new >/file\n"))
    assert len(pins(host) - before) == 2
    host.ctl("templates", "tag", old, "default", "tagged:stable")
    assert "the config's" in host.ctl("templates", "rm", "default", status=1).stderr
    assert [b["tags"] for b in builds(host)[-2:]] == [["default", "stable"], []]
    sandbox = host.create("--template=tagged")
    assert sandbox.show()["template"] == "localhost/tagged"
    assert len(host.ctl("templates", "rm", "tagged").stdout.split()) == 2
    host.ctl("create", "--template=tagged", status=1)
    host.ctl("restart", sandbox)
    assert sandbox.sh("cat /file") == "old"
    host.destroy_sandboxes()
    wait_for(lambda: not pins(host) - before, "the images to go")


@slow
@pytest.mark.parametrize("sig", [signal.SIGTERM, signal.SIGKILL])
def test_templates_and_the_cache_outlast_a_restart(host, tmp_path, sig):
    good = context(tmp_path / "good", TINY + f"RUN echo {sig} >/kept\n")
    build(host, "lasting", good)
    folder = context(tmp_path / "cut", TINY + "RUN echo busy; sleep 999\n")
    builder_of(host, host.spawn("build", "-t", "lasting", folder))
    before, built = pins(host), host.log().count("building template")
    host.stop(sig)
    host.start()
    assert builds(host)[-1]["state"] == "failed" and host.json("list") == []
    assert inside(host, "lasting", "cat /kept") == str(int(sig))
    assert host.log().count("building template") == built
    assert ran(build(host, "lasting", good)) == [] and pins(host) <= before


@slow
def test_a_template_is_made_again_for_a_new_kernel_and_needs_its_grant(host, tmp_path):
    build(host, "renewed", *AGENTS, context(tmp_path, TINY + "RUN echo kept >/file\n"))
    clients, vmm = host.config["clients"], host.config["vmm"]
    host.stop()
    host.configure(vmm=vmm | {"kernel_options": f"{vmm.get('kernel_options', '')} renewed=1"})
    host.start()
    assert inside(host, "renewed", "grep -q renewed=1 /proc/cmdline; cat /file", *AGENTS) == "kept"
    host.reload(clients=clients | {"agents": clients["agents"] | {"build": False}})
    for args in ["create", "--template=renewed"], ["build", "-t", "new", tmp_path]:
        assert "not granted builds" in host.ctl(*AGENTS, *args, status=1).stderr
    host.reload(clients=clients)


@slow
def test_builds_run_side_by_side(host, tmp_path):
    clients = []
    for n in range(3):
        folder = context(tmp_path / str(n), TINY + f"RUN echo {n} >/n\n")
        clients.append(host.spawn(*AGENTS, "build", "-q", "-t", "raced", folder))
        wait_for(lambda n=n: [b["name"] for b in builds(host)].count("raced") > n, "a build")
    made = [client.communicate(timeout=PATIENCE)[0].decode().strip() for client in clients]
    assert [inside(host, name, "cat /n", *AGENTS) for name in [*made, "raced"]] == [*"0122"]
