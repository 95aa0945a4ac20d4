"""What the rig needs of its host, and the namespaces that keep a run apart from it."""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

import psutil

from kubesandbox.binaries import cache_folder
from kubesandbox.errors import SandboxError

UNSHARE = ("unshare", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc")
"""Runs a command as process 1 of new namespaces. When that ends, so do all their processes and mounts."""

_PACKAGE_OF = {
    "findmnt": "util-linux",
    "git": "git",
    "ip": "iproute2",
    "ldd": "libc-bin",
    "mount": "mount",
    "nsenter": "util-linux",
    "setpriv": "util-linux",
    "unshare": "util-linux",
}
_HIDDEN = ("/run", "/var/cache", "/var/lib", "/var/log")


def run(*command: str | Path, timeout: float = 120, cwd: Path | None = None) -> str:
    """A command's output. Raises `SandboxError` with its complaint."""
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=timeout, cwd=cwd
        )
    except subprocess.TimeoutExpired as error:
        raise SandboxError(f"`{' '.join(map(str, command))}` did not end within {timeout:g} s") from error
    if done.returncode:
        raise SandboxError(f"`{' '.join(map(str, command))}` failed: {done.stderr.strip() or done.stdout.strip()}")
    return done.stdout


def check() -> None:
    """Raises `SandboxError`, naming what this host lacks."""
    if sys.platform != "linux":
        raise SandboxError("real kubelets need Linux: run this in a Debian virtual machine")
    if os.geteuid() != 0:
        raise SandboxError("real kubelets need root: run `sudo make e2e`")
    if not (shutil.which("apt-get") and shutil.which("dpkg")):
        raise SandboxError("containerd comes from Debian's packages, and there is no APT: use a Debian virtual machine")
    if missing := sorted({package for name, package in _PACKAGE_OF.items() if not shutil.which(name)}):
        raise SandboxError(f"some programs are missing: run `apt-get install {' '.join(missing)}`")
    for variable, folder in (("TMPDIR", Path(tempfile.gettempdir())), ("XDG_CACHE_HOME", cache_folder())):
        if any(folder.resolve().is_relative_to(each) for each in _HIDDEN):
            raise SandboxError(f"{folder} is hidden from machines or builds: point {variable} elsewhere")
    try:
        run(*UNSHARE, "--net", "sh", "-ec", "ip link add type bridge; ip link add type veth")
    except SandboxError as error:
        raise SandboxError(
            f"cannot make namespaces, a bridge and a veth pair; a container must be privileged for that ({error})"
        ) from error
    with tempfile.TemporaryDirectory() as scratch:
        overlay = "mkdir l u w m; mount -n -t overlay -o lowerdir=l,upperdir=u,workdir=w overlay m"
        try:
            run(*UNSHARE, "sh", "-ec", overlay, cwd=Path(scratch))
        except SandboxError as error:
            raise SandboxError(
                f"containers need overlay mounts: point TMPDIR at an ext4 or XFS file system ({error})"
            ) from error


def run_isolated(
    command: Sequence[str | Path],
    *,
    timeout: float,
    env: Mapping[str, str],
    host_network: bool = False,
    output: IO[bytes] | None = None,
) -> int:
    """Run a command in namespaces of its own, and return its exit status. Raises `subprocess.TimeoutExpired`.

    Nothing that it started or mounted outlasts this call, even if this process is killed.
    """
    # The shell stays as process 1, to reap orphans.
    namespaces = [*UNSHARE, *([] if host_network else ["--net"]), "sh", "-c", '"$@"; exit $?', "sh"]
    with subprocess.Popen(
        ["setpriv", "--pdeathsig=KILL", *namespaces, *command],
        stdin=subprocess.DEVNULL,
        stdout=output,
        stderr=output,
        env={**os.environ, **env},
        start_new_session=True,  # Ctrl-C reaches only us.
    ) as unshare:
        try:
            return unshare.wait(timeout)
        finally:
            if unshare.poll() is None:
                kill_with_child(unshare.pid)


def kill_with_child(pid: int) -> None:
    """Kill an `unshare` or `nsenter` and what it started, and wait until that has ended."""
    with suppress(psutil.NoSuchProcess):
        parent = psutil.Process(pid)
        children = parent.children()
        for process in (parent, *children):
            with suppress(psutil.NoSuchProcess):
                process.kill()
        psutil.wait_procs(children, timeout=30)
