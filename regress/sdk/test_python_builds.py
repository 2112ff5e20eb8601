"""Template.build as its users call it.  test_api_builds.py runs these, in a folder of files."""

import asyncio
import os
from itertools import pairwise
from pathlib import Path

import e2b
from e2b import AsyncSandbox, AsyncTemplate, Sandbox, Template, wait_for_file

from test_python import listed, needs, raises, serve_cases, until

SMALL = {"cpu_count": 1, "memory_mb": 192}


def new():
    return Template(file_context_path=os.getcwd())


def small():
    return new().from_image("localhost/small")


def inside(template, command, **options):
    with Sandbox.create(template) as sandbox:
        return sandbox.commands.run(command, **options).stdout.strip()


def built(template, name, **options):
    """Returns the build, and the steps that were not cached."""
    lines = []
    info = Template.build(template, name, on_build_logs=lines.append, **SMALL, **options)
    texts = [line.message for line in lines] + [""]
    assert not any("E2B_NEWLINE" in text for text in texts)
    ran = (a for a, b in pairwise(texts) if b != "CACHED")
    return info, [text.partition(" (")[2][:-1] for text in ran if text.startswith("==> step")]


def test_every_kind_of_step():
    template = (
        small()
        .run_cmd("cat <<END | tr -d '\\n' >first\n$(id -un)\nEND")
        .set_envs({"A": 'a "b" \\c', "PATH": "/opt/tool:$PATH", "LINES": "1\n2"})
        .set_workdir("/srv/deep/app")
        .copy("app", ".")
        .copy("app/*.txt", "texts/")
        .copy("odd $name", "/opt/tool/run", user="root", mode=0o755)
        .run_cmd('echo "$A|$LINES|$(run)" >saw')
        .run_cmd("id -u >/by-root", user="root")
        .set_user("worker")
        .set_workdir("/work")
        .set_start_cmd("sleep 1; id -un >started; exec sleep 999", wait_for_file("/work/started"))
    )
    info, _ = built(template, "Steps")
    assert (info.template_id, info.tags) == ("steps", ["default"])
    with Sandbox.create("steps") as sandbox:
        described = sandbox.get_info()
        assert (described.template_id, described.memory_mb) == ("steps", 192)
        assert listed(template="steps") == [sandbox.sandbox_id]

        def sh(command):
            return sandbox.commands.run(command).stdout.strip()

        assert sh("echo $(id -un) $PWD $(cat started /home/user/first /by-root)") == (
            "worker /work worker user0"
        )
        assert sh("pidof sleep") and sh("cat /srv/deep/app/saw") == 'a "b" \\c|1\n2|odd'
        assert sh("cd /srv/deep/app; find . -type f | sort").split() == [
            *("./.hidden", "./one.txt", "./saw", "./sub/two", "./texts/one.txt")
        ]
        owners = sh("stat -c %U /srv/deep /srv/deep/app/sub/two /opt/tool/run /work")
        assert owners.split() == ["user", "user", "root", "worker"]

    built(new().from_template("steps").run_cmd("echo $A >inherited"), "child")
    assert inside("child", "echo $(id -un) $(cat inherited; pidof sleep | wc -w)") == (
        'worker a "b" \\c 1'
    )


def test_the_cache_and_skipping_it():
    def draw(name):
        return f"head -c 8 /dev/urandom | md5sum >{name}"

    def drawn(template, **options):
        _, ran = built(template, "drawn", **options)
        return len(ran), inside("drawn", "cat a b").splitlines()

    def plain():
        return small().run_cmd(draw("a")).run_cmd(draw("b"))

    # This caches the change of user with which the next build's first step begins.
    built(small().run_cmd("true"), "drawn")
    count, first = drawn(plain())
    assert count == 2
    assert drawn(plain()) == (0, first)
    count, second = drawn(small().run_cmd(draw("a")).skip_cache().run_cmd(draw("b")))
    assert count == 1 and second[0] == first[0] and second[1] != first[1]
    assert drawn(plain()) == (0, second)
    count, third = drawn(plain(), skip_cache=True)
    assert count == 2 and third[0] != first[0]


def test_failures_name_their_step():
    lines = []
    failing = small().run_cmd("true").run_cmd("echo the reason; exit 7")
    with raises(e2b.BuildException, "step 2/2 (RUN echo the reason; exit 7) failed: exit status 7"):
        Template.build(failing, "failing", on_build_logs=lines.append, **SMALL)
    assert "the reason" in [line.message for line in lines]
    assert not Template.exists("failing")
    with raises(e2b.SandboxException, "does not exist"):
        Sandbox.create("failing")
    with raises(e2b.BuildException, "the start command exited with status 3: no port"):
        built(small().set_start_cmd("echo no port; exit 3", "false"), "failing")
    with raises(e2b.BuildException, "no image or template named absent"):
        built(new().from_template("absent"), "failing")
    with raises(e2b.BuildException, "501: fromImageRegistry"):
        built(new().from_image("private.example.test/a", "name", "password"), "failing")
    with raises(e2b.BuildException, "403: memory"):
        Template.build(small(), "failing", memory_mb=8192)


def test_tags_lists_and_removal():
    assert not Template.exists("tagged") and Template.exists("base")
    one, _ = built(small().run_cmd("echo one >n"), "tagged:v1", tags=["stable"])
    two = Template.build_in_background(small().run_cmd("echo two >n"), "tagged", **SMALL)
    with raises(e2b.SandboxException, "does not exist"):
        Sandbox.create(f"tagged:{two.build_id}")
    assert Sandbox.list().next_items() == []
    until(lambda: Template.get_build_status(two).status.value == "ready")
    assert Template.exists("tagged")
    tags = {tag.tag: tag.build_id for tag in Template.get_tags("tagged")}
    assert tags == {"v1": one.build_id, "stable": one.build_id, "default": two.build_id}
    assert Template.assign_tags("tagged", "stable").build_id == two.build_id
    names = "tagged:stable", "tagged:v1", f"tagged:{one.build_id}"
    assert [inside(name, "cat n") for name in names] == ["two", "one", "one"]
    Template.remove_tags("tagged", "v1")
    assert {tag.tag for tag in Template.get_tags("tagged")} == {"stable", "default"}

    needs(Template, "list_builds")
    assert Template.get_info("tagged").default_build.build_id == two.build_id
    builds = Template.list_builds("tagged").next_items()
    assert [build.build_id for build in builds] == [two.build_id, one.build_id]
    assert "tagged" in [template.template_id for template in Template.list().next_items()]
    assert Template.delete("tagged") and not Template.delete("tagged")
    with raises(e2b.TemplateNotFoundException):
        Template.get_info("tagged")


def test_a_dockerfile_on_the_usual_base():
    text = "FROM e2bdev/base\nRUN python3 -V >/version\nCMD python3 -m http.server 8000\n"
    template = new().from_dockerfile(text).set_ready_cmd(e2b.wait_for_port(8000))
    Template.build(template, "served")
    assert inside("served", "sudo cat /version; curl -sI localhost:8000").split()[::2][:2] == [
        *("Python", "HTTP/1.0")
    ]


def test_async_builds_of_one_name_keep_their_own_files():
    async def build(tag):
        Path(tag).write_text(tag)
        template = AsyncTemplate(file_context_path=os.getcwd()).from_image("localhost/small")
        return await AsyncTemplate.build(template.copy(tag, "file"), f"twins:{tag}", **SMALL)

    async def main():
        assert not await AsyncTemplate.exists("twins")
        infos = await asyncio.gather(build("left"), build("right"))
        assert await AsyncTemplate.exists("twins")
        for info, tag in zip(infos, ("left", "right"), strict=True):
            assert (await AsyncTemplate.get_build_status(info)).status.value == "ready"
            async with await AsyncSandbox.create(f"twins:{tag}") as sandbox:
                assert await sandbox.files.read("file") == tag
        await AsyncTemplate.assign_tags("twins:left", ["default"])
        await AsyncTemplate.remove_tags("twins", ["right"])
        assert {tag.tag for tag in await AsyncTemplate.get_tags("twins")} == {"left", "default"}
        needs(AsyncTemplate, "list_builds")
        assert (await AsyncTemplate.get_info("twins")).build_count == 2
        assert len(await AsyncTemplate.list_builds("twins").next_items()) == 2
        assert await AsyncTemplate.list().next_items()
        assert await AsyncTemplate.delete("twins")

    asyncio.run(main())


if __name__ == "__main__":
    serve_cases(globals())
