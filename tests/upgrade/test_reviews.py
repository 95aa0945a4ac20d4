"""A hook that was written for 226a55b's reviews works with today's, and today's `hooks` reads 226a55b's."""

import json
import re
import sys
from pathlib import Path

import httpx
import pytest

from kubesandbox.hookserver import hang
from kubesandbox.waiting import wait_for
from taintmanager.settings import HookSpec, Settings
from tests.upgrade import field_reader
from tests.upgrade.support import NAMESPACE, Fixture, differences, start


@pytest.fixture
def old():
    return Fixture("226a55b", "reviews")


def masked(body):
    """The real API server assigns the pod's UID and creation time. The id and the dates then keep only their form."""
    text = re.sub(r'"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ"', '"a date"', json.dumps(body))
    return json.loads(re.sub(r'"id": "[^"]+"', '"id": "an id"', text))


@pytest.mark.parametrize("format", ["review", "opa"])
def test_a_hook_is_sent_every_field_of_the_old_review(cluster, old, format):
    old.load_into_cluster(cluster)
    hook = cluster.hook(hang())

    start(cluster, "taint-manager", f"--hook-url={hook.url}", f"--hook-format={format}", "--settle-period=0s")

    def sent():
        return {call.review.get("input", call.review)["pod"]["name"]: call.review for call in hook.calls}

    wait_for(lambda: len(sent()) == 2, "both reviews")
    assert differences(masked(old["sent"][format]), masked(sent())) == []


def test_a_review_keeps_its_id_and_dates_across_the_upgrade(sim, old):
    old.load_into_sim(sim, downtime=60)
    sim.start_taint_manager(Settings(hook=HookSpec(url="http://hook"), settle_period=0), namespace=NAMESPACE)
    sim.advance(10)

    for name, sent in old["sent"]["review"].items():
        assert differences(sent, field_reader.read(sim.hook.reviews(name)[0], sent)) == []


def test_a_served_function_reads_every_field_of_the_old_review(cluster, old):
    address = f"127.0.0.1:{cluster.workspace.free_port()}"
    line = [sys.executable, "-m", "hooks", "serve", f"{Path(field_reader.__file__)}:review", f"--address={address}"]
    cluster.serve("hook", line, ready_url=f"http://{address}/healthz").wait_ready()

    for name, sent in old["sent"]["review"].items():
        reply = httpx.post(f"http://{address}/review", json=sent, trust_env=False, timeout=60)

        assert reply.status_code == 200, reply.text
        assert reply.json()["decision"] == "veto"
        properties = {"hasLocalStorage": name == "db-0", "isOutOfService": False}
        assert differences(sent | properties, json.loads(reply.json()["reason"])) == []
