"""The watch loop, seen through the informer that it feeds."""

import json

import pytest

from kubeloop.errors import ApiError
from kubeloop.informer import Informer
from kubeloop.watch import read_changes
from kubeloop.wire import resource_path
from tests.kubeloop.support import NODES, parse


class Cache(Informer):
    def __init__(self, sim, path=NODES, **options):
        self.api = sim.connect()
        self.link = self.api.transport
        self.changes = []
        super().__init__(self.api, path, parse, lambda old, new: self.changes.append((old, new)), **options)
        sim.spawn(self.run())
        sim.advance(0.1)

    def names_changed(self):
        return [(old and old.name, new and new.name) for old, new in self.changes]


def test_a_cache_follows_additions_changes_and_deletions(sim):
    sim.add_node("a")
    cache = Cache(sim)
    sim.add_node("b")
    sim.taint("a", "x")
    sim.remove("nodes", "b")
    sim.advance(0.1)
    assert cache.names_changed() == [(None, "a"), (None, "b"), ("a", "a"), ("b", None)]
    assert cache.items["a"].version == int(sim.node("a")["metadata"]["resourceVersion"])


def test_bookmarks_let_a_quiet_watch_outlast_a_compaction(sim):
    cache = Cache(sim)
    sim.add_pod("unrelated")
    sim.advance(20)
    sim.server.compacted = sim.server.version
    sim.advance(60)
    assert len(sim.requests(verb="list")) == 1 and len(sim.requests(verb="watch")) > 4
    assert cache.changes == []


@pytest.mark.parametrize("outage", [0, 40])
def test_a_broken_watch_resumes_with_no_change_missed(sim, outage):
    cache = Cache(sim)
    cache.link.refuse()
    sim.add_node("a")
    sim.remove("nodes", "a")
    sim.advance(outage)
    cache.link.resume()
    sim.advance(3.5)
    assert cache.names_changed() == [(None, "a"), ("a", None)]


@pytest.mark.parametrize("how", ["inside the stream", "as the status"])
def test_a_410_leads_to_a_list_that_finds_deletions_and_replacements(sim, how):
    sim.add_node("gone")
    old = sim.add_node("replaced")
    cache = Cache(sim)
    cache.link.cut()
    sim.remove("nodes", "gone")
    sim.remove("nodes", "replaced")
    new = sim.add_node("replaced")
    if how == "as the status":
        sim.inject(410, verb="watch", times=1)
    else:
        sim.server.compact()
    sim.advance(2)
    assert cache.names_changed()[2:] == [("gone", None), ("replaced", "replaced")]
    assert [item.uid for item in cache.changes[-1]] == [old["metadata"]["uid"], new["metadata"]["uid"]]


def test_a_silent_connection_is_dropped_and_never_counts_as_current(sim):
    cache = Cache(sim)
    cache.link.stall_watches()
    sim.advance(20.1)
    assert len(sim.requests(verb="watch")) == 2
    sim.advance(100)
    assert cache.watch.heard_at < 0.1


def test_a_quiet_but_sound_watch_counts_as_current(sim):
    cache = Cache(sim)
    for _ in range(100):
        sim.advance(1)
        assert sim.now - cache.watch.heard_at < 15


@pytest.mark.parametrize("status", [0, 403, 410, 429, 500])
def test_a_server_that_refuses_every_watch_is_not_hammered(sim, status):
    sim.inject(status, verb="watch")
    Cache(sim)
    sim.advance(60)
    assert 15 < len(sim.requests(verb="watch")) <= 121


def test_a_list_is_swapped_in_whole_even_if_its_token_expires_midway(sim):
    for number in range(501):
        sim.add_node(f"n{number}", ready=None)
    sim.inject(delay=1, verb="list")
    cache = Cache(sim)
    sim.advance(1.5)
    sim.server.compact()
    sim.advance(1.5)
    assert cache.items == {} and not cache.loaded.is_set()
    sim.until(cache.loaded.is_set)
    assert len(cache.items) == 501
    assert [call.status for call in sim.requests(verb="list")] == [200, 410, 200, 200]


def test_an_object_that_cannot_be_understood_is_reported_once_and_stops_nothing(sim):
    sim.add_node("garbled")
    cache = Cache(sim)
    sim.taint("garbled", "x")
    sim.add_node("a")
    sim.advance(1)
    assert list(cache.items) == ["a"]
    assert [line.fields["name"] for line in sim.logged("cannot be understood")] == ["garbled"]


def test_only_a_404_means_that_an_optional_resource_is_empty(sim):
    refusal = sim.inject(403, verb="list")
    cache = Cache(sim, resource_path("evictionpolicies", group="taintmanager.dev/v1alpha1"), optional=True)
    sim.advance(30)
    assert not cache.loaded.is_set()

    refusal.end()
    sim.until(cache.loaded.is_set, within=4)
    assert not cache.installed

    sim.add_policy("hold")
    sim.until(lambda: list(cache.items) == ["hold"], within=16)
    assert cache.installed


def line(kind, **item):
    return json.dumps({"type": kind, "object": item}, ensure_ascii=False).encode() + b"\n"


async def collect(stream, size, into):
    async def chunks():
        for start in range(0, len(stream), size):
            yield stream[start : start + size]

    async for changes in read_changes(chunks()):
        into += [each if isinstance(each, int) else (each.deleted, each.header.metadata.name) for each in changes]


@pytest.mark.parametrize("size", [1, 7, 64, 10_000])
def test_events_are_the_same_however_the_chunks_fall(sim, size):
    stream = (
        line("ADDED", metadata={"name": "é\n€", "resourceVersion": "1"})
        + line("BOOKMARK", metadata={"resourceVersion": "2"})
        + line("DELETED", metadata={"name": "b", "resourceVersion": "3"})
        + b'{"type": "ADD'
    )
    sim.run(collect(stream, size, seen := []))
    assert seen == [(False, "é\n€"), 2, (True, "b")]


@pytest.mark.parametrize("ending", [line("ERROR", code=410, message="too old"), b"<html>\n"])
def test_an_error_or_a_lost_event_asks_for_a_new_list(sim, ending):
    with pytest.raises(ApiError) as raised:
        sim.run(collect(ending, 100, []))
    assert raised.value.status == 410
