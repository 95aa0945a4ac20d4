"""Programs, fetched from conda-forge on first use into the user's cache folder.

A package's folder appears whole or not at all, so an interrupted download is simply done again, and processes that
ask at the same time wait for one another.
"""

import asyncio
import fcntl
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

from kubesandbox.errors import SandboxError

DEFAULT_KUBERNETES = "1.34.3"

_PACKAGE_OF = {
    "etcd": "etcd",
    "etcdctl": "etcd",
    "helm": "kubernetes-helm",
    "kube-apiserver": "kubernetes-server",
    "kube-controller-manager": "kubernetes-server",
    "kube-scheduler": "kubernetes-server",
    "kubectl": "kubernetes-client",
    "opa": "opa",
    "prometheus": "prometheus",
}
_PINNED = {"etcd": "3.4.16", "kubernetes-helm": "4.2.0", "opa": "1.17.0", "prometheus": "2.34.0"}

_Fetch = Callable[[Path, Path], None]
"""Takes a scratch folder and the final path, and installs the package into `prefix` in the scratch folder."""


def kubernetes_version() -> str:
    """The version that `TAINT_SANDBOX_KUBERNETES` asks for, such as `1.34.3`."""
    version = os.environ.get("TAINT_SANDBOX_KUBERNETES", "").strip().removeprefix("v") or DEFAULT_KUBERNETES
    if not re.fullmatch(r"\d+\.\d+\.\d+", version):
        raise SandboxError(f"TAINT_SANDBOX_KUBERNETES is {version!r}: give a full version such as {DEFAULT_KUBERNETES}")
    return version


def cache_folder() -> Path:
    """The folder that holds everything the sandbox keeps between runs."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "kube-taint-manager"


def program(name: str) -> Path:
    """The path of a program, fetched first if need be. A copy in `KUBEBUILDER_ASSETS` wins."""
    if (assets := os.environ.get("KUBEBUILDER_ASSETS")) and (own := Path(assets, name)).is_file():
        return own.absolute()
    package = _PACKAGE_OF[name]
    return conda_package(package, _PINNED.get(package) or kubernetes_version()) / "bin" / name


def conda_package(package: str, version: str) -> Path:
    """The folder that a conda-forge package is installed in, with all that it depends on."""

    def fetch(scratch: Path, prefix: Path) -> None:
        _run(_install(package, version, scratch, prefix))

    return cached_package(f"{package}-{version}", f"{package} {version} from conda-forge", fetch)


def cached_package(folder: str, what: str, fetch: _Fetch) -> Path:
    """A folder in the cache, which `fetch` fills on first use. `what` describes it to the user."""
    prefix = cache_folder() / "programs" / folder
    if not prefix.exists():
        try:
            _fetch_once(prefix, what, fetch)
        except OSError as error:
            raise SandboxError(
                f"cannot keep {folder} in {prefix.parent}: {error.strerror}; point XDG_CACHE_HOME at a writable folder"
            ) from error
    return prefix


def _fetch_once(prefix: Path, what: str, fetch: _Fetch) -> None:
    prefix.parent.mkdir(parents=True, exist_ok=True)
    with prefix.with_name(f"{prefix.name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if prefix.exists():
            return
        for abandoned in prefix.parent.glob(f"{prefix.name}.partial-*"):
            shutil.rmtree(abandoned)
        print(f"Fetching {what} (first use only)", file=sys.stderr, flush=True)
        with tempfile.TemporaryDirectory(
            prefix=f"{prefix.name}.partial-", dir=prefix.parent, ignore_cleanup_errors=True
        ) as scratch:
            fetch(Path(scratch), prefix)
            Path(scratch, "prefix").rename(prefix)


def _run(work: Coroutine[None, None, None]) -> None:
    """Run `work` on a new thread, because the caller may be inside an event loop already. Ctrl-C cancels it."""
    with closing(asyncio.new_event_loop()) as loop, ThreadPoolExecutor(1) as thread:
        task = loop.create_task(work)
        try:
            thread.submit(loop.run_until_complete, task).result()
        finally:
            loop.call_soon_threadsafe(task.cancel)


async def _install(package: str, version: str, scratch: Path, final_prefix: Path) -> None:
    import rattler  # Only a first use pays for loading it.
    from rattler import exceptions

    on_terminal = sys.stderr.isatty()
    try:
        records = await rattler.solve(
            ["conda-forge"],
            [f"{package}=={version}"],
            gateway=rattler.Gateway(cache_dir=scratch / "index", show_progress=on_terminal),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        # The server package depends on the kubelet's, 40 MB that the sandbox never runs.
        needed = [record for record in records if record.name.normalized not in {"kubernetes-node"} - {package}]
        await rattler.install(
            needed,
            scratch / "prefix",
            cache_dir=scratch / "packages",
            alternative_target_prefix=final_prefix,
            show_progress=on_terminal,
        )
    except exceptions.SolverError as error:
        raise SandboxError(
            f"conda-forge has no {package} {version} for this machine: choose another version with "
            "TAINT_SANDBOX_KUBERNETES, or put the programs in a folder named by KUBEBUILDER_ASSETS"
        ) from error
    except (exceptions.GatewayError, exceptions.FetchRepoDataError, exceptions.InstallerError) as error:
        cause = str(error).partition("\n")[0]
        raise SandboxError(
            f"could not fetch {package} {version} from conda-forge ({cause}): check the network and try again, "
            "or put the programs in a folder named by KUBEBUILDER_ASSETS"
        ) from error
