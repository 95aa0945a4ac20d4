import asyncio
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
