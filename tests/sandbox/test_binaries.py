import asyncio
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from kubesandbox import binaries
from kubesandbox.errors import SandboxError


@pytest.fixture(autouse=True)
def empty_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.delenv("KUBEBUILDER_ASSETS", raising=False)


@pytest.fixture
def downloads(monkeypatch):
    started = []

    async def install(package, version, scratch, final_prefix):
        started.append(package)
        (scratch / "prefix/bin").mkdir(parents=True)
        await asyncio.sleep(0.1)
        (scratch / "prefix/bin" / package).write_text("whole")

    monkeypatch.setattr(binaries, "_install", install)
    return started


def test_callers_at_the_same_time_share_one_download_and_see_it_whole(downloads):
    with ThreadPoolExecutor(4) as threads:
        contents = list(threads.map(lambda name: binaries.program(name).read_text(), ["etcd"] * 4))

    assert contents == ["whole"] * 4
    assert downloads == ["etcd"]


def test_an_interrupted_download_is_cleared_and_done_again(downloads):
    abandoned = binaries.cache_folder() / "programs/opa-1.17.0.partial-x"
    (abandoned / "prefix/bin").mkdir(parents=True)

    assert binaries.program("opa").read_text() == "whole"
    assert not abandoned.exists()


def test_a_program_in_kubebuilder_assets_is_not_downloaded(downloads, monkeypatch, tmp_path):
    (tmp_path / "etcd").touch()
    monkeypatch.setenv("KUBEBUILDER_ASSETS", str(tmp_path))

    assert binaries.program("etcd") == tmp_path / "etcd"
    assert downloads == []


@pytest.mark.parametrize(("typed", "version"), [("", "1.34.3"), ("1.29.4", "1.29.4"), (" v1.29.4 ", "1.29.4")])
def test_a_version_is_read_as_people_type_it(monkeypatch, typed, version):
    monkeypatch.setenv("TAINT_SANDBOX_KUBERNETES", typed)

    assert binaries.kubernetes_version() == version


def test_half_a_version_is_refused_with_an_example(monkeypatch):
    monkeypatch.setenv("TAINT_SANDBOX_KUBERNETES", "1.29")

    with pytest.raises(SandboxError, match=r"give a full version such as 1\.34\.3"):
        binaries.program("kubectl")


@pytest.fixture
def path(monkeypatch, tmp_path):
    """Empties PATH, and returns a function that puts a shell script on it."""
    (folder := tmp_path / "bin").mkdir()
    (folder / "mkdir").symlink_to(shutil.which("mkdir"))
    monkeypatch.setenv("PATH", str(folder))

    def add(name, script=""):
        (folder / name).write_text(f"#!/bin/sh\n{script}\n")
        (folder / name).chmod(0o755)
        return folder / name

    return add


def test_a_promtool_on_the_path_wins(path):
    own = path("promtool")

    assert binaries.program("promtool") == own


@pytest.mark.parametrize("package", ["promtool", "prometheus"])
def test_promtool_is_unpacked_once_from_whichever_package_has_it(path, package):
    apt = path("apt-get", f'case "$*" in *"download {package}") : > {package}_2_all.deb;; *) exit 100;; esac')
    path("dpkg", 'mkdir -p "$3/usr/bin" && echo "${2##*/}" > "$3/usr/bin/promtool"')

    first = binaries.program("promtool")
    apt.unlink()

    assert first.read_text() == f"{package}_2_all.deb\n"
    assert binaries.program("promtool") == first


def test_with_no_way_to_get_promtool_one_line_says_what_to_do(path):
    with pytest.raises(SandboxError, match=r"^conda-forge has no promtool, .* no APT: put .* on PATH$"):
        binaries.program("promtool")

    path("apt-get", "echo 'W: Failed to fetch the lists' >&2; echo 'E: Unable to locate package' >&2; exit 100")
    path("dpkg")

    with pytest.raises(SandboxError, match=r"^could not fetch promtool .*\(W: Failed to fetch the lists\).* on PATH$"):
        binaries.program("promtool")
    assert not (binaries.cache_folder() / "programs/promtool").exists()
