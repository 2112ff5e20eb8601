"""What Debian can show of other distributions and compilers; see docs/hosts.md."""

import contextlib
import os
import shutil

import pytest

from cluster_fixtures import HUB, ORIGIN, Cluster
from harness import SPACED, TOP, run, wait_for

pytestmark = pytest.mark.once

RED_HAT_ROOTS = "pki/ca-trust/extracted/pem/tls-ca-bundle.pem"

# Red Hat's OpenSSL looks for the first file at its first use, as Ubuntu's does, and for
# the second whenever it makes a context for TLS.
PATCHED_OPENSSL = r"""
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <unistd.h>

static void
look_for(const char *path)
{
    FILE *file;

    if ((file = fopen(path, "r")) != NULL)
        fclose(file);
}

void *
X509_new(void)
{
    look_for("/proc/sys/crypto/fips_enabled");
    return ((void *(*)(void))dlsym(RTLD_NEXT, __func__))();
}

void *
SSL_CTX_new(const void *method)
{
    const char *policy = "/etc/crypto-policies/back-ends/opensslcnf.config";

    (void)access(policy, R_OK);
    look_for(policy);
    return ((void *(*)(const void *))dlsym(RTLD_NEXT, __func__))(method);
}
"""


@contextlib.contextmanager
def red_hats_etc(folder, roots):
    """An /etc with no bundle but Red Hat's, and that gives every program its OpenSSL."""
    library, etc = folder / "patches.so", folder / "etc"
    run(["cc", "-shared", "-fPIC", "-xc", "-o", library, "-"], input=PATCHED_OPENSSL)
    (etc / RED_HAT_ROOTS).parent.mkdir(parents=True)
    shutil.copy(roots, etc / RED_HAT_ROOTS)
    (etc / "ld.so.preload").write_text("/etc/patches.so\n")
    shutil.move(library, etc)
    with contextlib.ExitStack() as stack:
        run(["mount", "-t", "overlay", "-o", f"lowerdir={etc}:/etc", "overlay", "/etc"])
        stack.callback(run, ["umount", "--lazy", "/etc"])
        run(["mount", "-t", "tmpfs", "tmpfs", "/etc/ssl"])
        yield


@pytest.mark.slow
def test_red_hats_openssl_and_roots(new_daemon, tmp_path):
    with contextlib.closing(Cluster(new_daemon, "a")) as cluster:
        daemon, egress = cluster["a"], cluster.egress()
        del egress["upstream"]["ca_file"]
        store = {
            "url": f"https://{HUB}/bucket",
            "key_file": cluster.secret("store.key", "id:secret"),
        }
        key = cluster.secret("snapshots.key", "5a" * 32)
        cluster.configure(cluster={"store": store, "snapshot_key_file": key})
        daemon.configure(**egress)
        tls = cluster.authority.issue("api")
        daemon.configure(api={"listen": "127.0.0.1:3000", "cert": tls["cert"], "key": tls["key"]})
        with red_hats_etc(tmp_path, cluster.authority.cert):
            cluster.start()
            sandbox = daemon.create("--group", "out")
            assert sandbox.sh(f"curl -sS https://{ORIGIN}/") == "hello"

            # The origin stands in for a store: it need only hear a courier's request.
            daemon.ctl("snapshot", sandbox)
            heard = cluster.origin.heard
            wait_for(lambda: any("AWS4-HMAC" in line for _, line in heard), "a courier's request")
            assert "api" in {process.role for process in daemon.processes()}
            assert " died: " not in daemon.log()


@pytest.mark.parametrize("machine, status", [("q35", 1), ("microvm", 0)])
def test_qemu_kvm_must_have_microvm(new_daemon, machine, status):
    daemon = new_daemon(start=False)
    program, link = daemon.dir / "qemu-kvm", daemon.dir / "qemu-system-x86_64"
    version, machines = "QEMU emulator version 9.1.0", rf"Supported machines are:\n{machine}  PC"
    source = "int puts(const char *); int main(int n, char **v) {"
    source += f' puts(n == 2 ? "{version}" : "{machines}"); }}'
    run(["cc", "-xc", "-o", program, "-"], input=source)
    link.symlink_to(program)
    daemon.configure(vmm={"driver": "qemu", "accel": "emulate", "path": link})
    error = run([SPACED, "-n", "-f", daemon.config_file], status).stderr
    assert ("has no microvm machine; install Firecracker" in error) == bool(status)


@pytest.mark.slow
def test_the_tree_builds_with_clang(tmp_path):
    argv = ["make", "-s", f"-j{os.cpu_count()}", "-C", TOP, f"B={tmp_path}", "CC=clang"]
    run([*argv, "CI=true", "CFLAGS=-O0", "all", "units"], timeout=3600)
    run([tmp_path / "bin/spacectl", "--help"])
