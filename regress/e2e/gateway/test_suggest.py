"""Rules that suggest prints let the same job pass, and little else."""

import json

import pytest
import yaml

import gateway_services as services
from gateway_fixtures import API, WWW, credential, rule
from gateway_whole import Whole
from gateway_world import DECOY, INTERNAL
from harness import IMAGES, run

GIT, PYPI, INWARD = "git.example.test", "pypi.example.test", "internal.example.test"

JOB = f"""
cd "$(mktemp -d)"
git clone -q https://{GIT}/git/repo.git
python3 -m pip -q install --no-cache-dir -i https://{PYPI}/pypi -t lib demo
npm install --no-audit --no-update-notifier --cache c --registry https://{WWW}/npm/ @acme/demo >&2
cat repo/file; python3 lib/demo.py; node node_modules/@acme/demo
"""

# Sends each argument, which is METHOD:HOST/PATH, and prints its status or "none".
ASK = r"""
for request; do
    url=${request#*:} code=none
    if exec 3<>"/dev/tcp/${url%%/*}/80"; then
        printf '%s /%s HTTP/1.1\r\nHost: %s\r\n\r\n' "${request%%:*}" "${url#*/}" "${url%%/*}" >&3
        read -r _ code _ <&3
    fi
    echo "${code:-none}"
done
"""


def paste(daemon, suggested):
    """As the only group, and as text."""
    rest = {key: value for key, value in daemon.config.items() if key != "groups"}
    lines = (f"{key}: {json.dumps(value, default=str)}\n" for key, value in rest.items())
    daemon.config_file.write_text("".join(lines) + "groups:\n" + suggested)
    daemon.ctl("reload")
    (name,) = yaml.safe_load(suggested)
    return name


def ask(sandbox, *requests):
    return sandbox.exec("bash", "-c", ASK, "bash", *requests).stdout.split()


@pytest.mark.slow
@pytest.mark.skipif(not (IMAGES / "clients.erofs").exists(), reason="run make clients")
def test_a_clone_pip_and_npm_pass_under_what_is_suggested(world, nginx, new_daemon):
    services.publish_wheel(world)
    services.publish_npm(world)
    source = world.file("source/file", "from git\n").parent
    script = """git init -q -b main; git add file; git -c user.name=a -c user.email=a@a commit -qm a
        git push -qf "$0" main"""
    run(["sh", "-ec", script, world.dir / "git/repo.git"], cwd=source)
    world.resolver.zone |= dict.fromkeys((GIT, PYPI), world.resolver.zone[WWW])
    daemon = new_daemon(
        start=False,
        templates={"default": {"image": "clients", "memory": "1G", "pool": 0}},
        credentials={"login": credential(world, "login")},
        groups={"open": [rule("*"), rule("*.example.test", credential="login")]},
        upstream={"ca_file": world.authority.cert},
    )
    Whole(world, daemon)

    def job(group):
        sandbox = daemon.create("--group", group)
        assert sandbox.sh(f"set -e; {JOB}", timeout=900).split("\n") == [
            "from git",
            "from pip",
            "npm",
        ]
        return sandbox

    suggested = daemon.ctl("suggest", job("open")).stdout
    assert len(*yaml.safe_load(suggested).values()) <= 5, suggested
    sandbox = job(paste(daemon, suggested))
    assert daemon.audit("--denied", sandbox) == []
    for url in f"{GIT}/git/other.git/HEAD", f"{PYPI}/pypi/other/", f"{WWW}/npm/other":
        assert "no rule allows this method and path" in sandbox.sh(f"curl -sS https://{url}")


@pytest.mark.once
def test_rules_are_few_and_say_what_is_inward_or_wide(world, new_daemon, serve):
    serve(80), serve(80, INTERNAL), serve(80, DECOY)
    world.resolver.zone["rebound.example.test"] = "10.9.8.7"
    rules = [
        rule("*.example.test", ports=[80]),
        rule(INWARD, ports=[80], networks=["192.0.2.0/24"]),
        rule("decoy.example.test", ports=[80], networks=[DECOY]),
        rule(paths=["/admin"], action="deny"),
    ]
    daemon = new_daemon(
        start=False, groups={"open": rules}, upstream={"internal_networks": [DECOY]}
    )
    Whole(world, daemon)
    sandbox = daemon.create("--group=open", "--name=job")
    passing = [
        *(f"GET:{API}/files/a/{n}" for n in range(12)),
        *(f"GET:{API}/user?page=2", f"POST:{API}/items/3f2a9c1e-77b0-4d5e-9a41-0c6b8e2d7f13/close"),
        *(f"GET:{INWARD}/a", "GET:decoy.example.test/a", "PUT:wide.example.test/*"),
        f'GET:{API}/quote"]#',
    ]
    ask(sandbox, *passing, f"GET:{API}/admin", "GET:rebound.example.test/", "GET:else.test/")
    done = daemon.ctl("suggest", "job")
    web = {"ports": [80], "methods": ["GET"]}
    expected = [
        rule(**web, paths=["/files/a/*", "/user"]),
        rule(ports=[80], methods=["POST"], paths=["/items/*/close"]),
        rule(INWARD, **web, networks=[INTERNAL], paths=["/a"]),
        rule("decoy.example.test", **web, networks=[DECOY], paths=["/a"]),
        rule("wide.example.test", ports=[80], methods=["PUT"], paths=["/*"]),
        rule("else.test", methods=["GET", "HEAD"]),
    ]
    assert (
        yaml.safe_load(done.stdout) == {"suggested-job": expected} == daemon.json("suggest", "job")
    )
    for note, line in (
        ("INTERNAL: this opens an internal address", f'- host: "{INWARD}"'),
        ("INTERNAL: this opens an internal address", '- host: "decoy.example.test"'),
        ("an internal address that was denied", '# - host: "rebound.example.test"'),
        ("nobody approved it", f'# - host: "{API}"'),
        ("most or all of the host", '- host: "wide.example.test"'),
    ):
        assert f"{note}.\n    {line}\n" in done.stdout
    assert "no rule is suggested for 1 lines" in done.stderr

    daemon.ctl("groups", sandbox, paste(daemon, done.stdout))
    assert set(ask(sandbox, *passing[:-1])) == {"200"}
    assert ask(sandbox, f"GET:{API}/files/b", f"PUT:{API}/user", f"GET:{INWARD}/b") == ["403"] * 3
    assert "nothing of that sandbox" in daemon.ctl("suggest", "123456789abc", status=1).stderr
