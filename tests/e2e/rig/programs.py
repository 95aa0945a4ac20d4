"""The programs that machines and image builds run. They are fetched into the sandbox's cache folder on first use.

Debian's packages are unpacked and not installed, so no service starts, and a host's own containerd stays as it is.
"""

from contextlib import suppress
from functools import partial
from pathlib import Path

from kubesandbox.binaries import cached_package, conda_package, kubernetes_version
from kubesandbox.errors import SandboxError
from tests.e2e.rig.host import run

_PINNED = {"buildah": "1.43.0", "crun": "1.27"}
# Each is in the version of the host's release, which matches the host's C library.
_IN_DEBIAN = {
    "busybox": ("busybox-static", "bin/busybox"),
    "containerd": ("containerd", "bin/containerd"),
    "ctr": ("containerd", "bin/ctr"),
    "netavark": ("netavark", "lib/podman/netavark"),
    "ptp": ("containernetworking-plugins", "lib/cni/ptp"),
}
NAMES = ("kubelet", *_PINNED, *_IN_DEBIAN)


def program(name: str) -> Path:
    if name == "kubelet":
        return conda_package("kubernetes-node", kubernetes_version()) / "bin" / name
    if name in _PINNED:
        return conda_package(name, _PINNED[name]) / "bin" / name
    package, path = _IN_DEBIAN[name]
    prefix = cached_package(package, f"{package} through APT", partial(_unpack, package))
    return prefix / path if (prefix / path).exists() else prefix / "usr" / path


def _unpack(package: str, scratch: Path, _final_prefix: Path) -> None:
    (scratch / "lists/partial").mkdir(parents=True)
    apt = ("apt-get", "-qq", "-o", f"Dir::State::Lists={scratch / 'lists'}", "-o", f"Dir::Cache={scratch}")
    with suppress(SandboxError):  # It also fails if an unrelated source is broken.
        run(*apt, "update", timeout=300)
    try:
        run(*apt, "download", package, cwd=scratch, timeout=300)
    except SandboxError as error:
        raise SandboxError(f"could not fetch {package}: check the network and APT's sources ({error})") from error
    run("dpkg", "--extract", next(scratch.glob("*.deb")), scratch / "prefix")
