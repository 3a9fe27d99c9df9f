"""Default runs inside a network namespace with only loopback, with every bind and connect traced."""

import ipaddress
import re
import shlex
import shutil
import subprocess

import pytest

from auricle.features.catalog import Whisper
from support import command


@pytest.mark.slow
def test_a_default_run_listens_on_loopback_and_tries_nothing_else(voices, tmp_path):
    if not (shutil.which("strace") and shutil.which("ip")) or subprocess.run(["unshare", "-rn", "true"]).returncode:
        pytest.skip("it needs strace, ip and network namespaces")
    Whisper().pinned()  # the one download, made outside
    options = [voices, "--model", "memory", "--workspace", tmp_path / "w"]
    commands = [command("sweep", *options, "--trials", 2, "--seeds", 1), command("train", *options, "--workers", 2)]
    strace = [
        "strace",
        "-f",
        "-qq",
        "--seccomp-bpf",
        "-yy",
        "-e",
        "trace=bind,listen,connect,sendto,sendmsg,sendmmsg",
        "-e",
        "signal=none",
    ]
    strace += ["-o", str(tmp_path / "trace"), "sh", "-c", " && ".join(map(shlex.join, commands))]
    done = subprocess.run(
        ["unshare", "-rn", "sh", "-c", f"ip link set lo up && {shlex.join(strace)}"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr

    def loopback(text):
        address = ipaddress.ip_address(text)
        return (getattr(address, "ipv4_mapped", None) or address).is_loopback

    lines = (tmp_path / "trace").read_text(errors="replace").splitlines()
    listened = [
        found[1] for line in lines if (found := re.search(r"listen\(\d+<TCP\w*:\[\[?([^\]]+?)\]?:\d+\]>", line))
    ]
    tried = [
        (found[1], line)
        for line in lines
        if " bind(" not in line and (found := re.search(r'(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"', line))
    ]
    assert listened and tried
    assert [address for address in listened if not loopback(address)] == []
    assert [line for address, line in tried if not loopback(address) or "htons(53)" in line] == []
