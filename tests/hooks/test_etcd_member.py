import contextlib
import os
import signal
from functools import partial

import pytest

from hooks import veto
from hooks.examples import etcd_member
from hooks.models import Member
from hooks.plugin import PluginHook
from kubesandbox.binaries import program
from tests.hooks.support import DATABASE, OUT_OF_SERVICE, SAMPLES, WEB, changed, eventually, free_ports, running

NAMES = ["etcd-0", "etcd-1", "etcd-2"]


@pytest.fixture
def members(tmp_path, ca, monkeypatch):
    """Three real members, by name, that require client certificates."""
    ports = iter(free_ports(6))
    peers = {name: f"http://127.0.0.1:{next(ports)}" for name in NAMES}
    clients = {name: f"https://127.0.0.1:{next(ports)}" for name in NAMES}
    cert, key = ca.issue()
    for name, value in {"ENDPOINTS": ",".join(clients.values()), "CACERT": ca.file, "CERT": cert, "KEY": key}.items():
        monkeypatch.setenv(f"ETCDCTL_{name}", str(value))

    def start(name):
        return running(
            program("etcd"),
            f"--name={name}",
            f"--data-dir={tmp_path / name}",
            f"--listen-peer-urls={peers[name]}",
            f"--initial-advertise-peer-urls={peers[name]}",
            f"--listen-client-urls={clients[name]}",
            # etcd-0's address stands for a Service that all members advertise.
            f"--advertise-client-urls={','.join({clients[name], clients['etcd-0']})}",
            f"--initial-cluster={','.join(f'{peer}={url}' for peer, url in peers.items())}",
            f"--cert-file={cert}",
            f"--key-file={key}",
            f"--trusted-ca-file={ca.file}",
            "--client-cert-auth",
            "--heartbeat-interval=50",
            "--election-timeout=500",
        )

    with contextlib.ExitStack() as stack:
        yield {name: stack.enter_context(start(name)) for name in NAMES}


async def test_a_member_may_go_only_while_the_real_etcd_would_keep_its_quorum(members):
    async def comes_to(name, decision, words, terminating=0):
        async def settled():
            # The group says that all is well throughout: only etcd knows better.
            answer = await hook.review(changed(DATABASE, pod={"name": name}, group={"terminating": terminating}))
            assert decision == "approve" or answer.decision == "veto"
            return answer.decision == decision and words in answer.reason

        await eventually(settled)

    async def with_quorum(review):
        answer = await hook.review(review)
        return None if "no quorum" in answer.reason else answer  # A stall can start an election.

    async with contextlib.aclosing(PluginHook("hooks.examples.etcd_member:review", timeout=60)) as hook:
        for name in NAMES:
            await comes_to(name, "approve", "would keep 2")
        await comes_to("etcd-1", "veto", "would keep 1", terminating=1)
        await comes_to("stranger", "veto", "no member named stranger")

        # etcd-3 stands for a member that has been removed.
        for name, peer, decision, words in [
            ("etcd-2", "etcd-0", "veto", "still a member"),
            ("etcd-3", "stranger", "veto", "no pod of"),
            ("etcd-3", "etcd-0", "approve", "has removed etcd-3"),
        ]:
            group = {"members": (Member(name=peer, ready=True),)}
            review = changed(SAMPLES["replace volumes"], pod={"name": name}, group=group)
            answer = await eventually(partial(with_quorum, review))
            assert (answer.decision, words in answer.reason) == (decision, True)

        members["etcd-2"].kill()
        members["etcd-2"].wait()
        await comes_to("etcd-2", "approve", "would keep 2")
        await comes_to("etcd-1", "veto", "would keep 1")
        await comes_to("etcd-0", "veto", "would keep 1")

        # A dead node does not refuse connections: it says nothing.
        members["etcd-1"].send_signal(signal.SIGSTOP)
        os.waitpid(members["etcd-1"].pid, os.WUNTRACED)
        await comes_to("etcd-2", "veto", "no quorum")
        assert (await hook.review(OUT_OF_SERVICE)).decision == "approve"


async def test_what_cannot_be_proved_safe_is_vetoed_with_its_cure(monkeypatch, tmp_path):
    monkeypatch.delenv("ETCDCTL_ENDPOINTS", raising=False)
    assert await etcd_member.review(DATABASE) == veto("the hook does not know where etcd is: set ETCDCTL_ENDPOINTS")
    assert "groupByLabel" in (await etcd_member.review(WEB)).reason
    monkeypatch.setenv("ETCDCTL_ENDPOINTS", "etcd.invalid:2379")
    monkeypatch.setenv("ETCDCTL_CACERT", str(tmp_path / "absent"))
    assert "cannot load" in (await etcd_member.review(DATABASE)).reason
