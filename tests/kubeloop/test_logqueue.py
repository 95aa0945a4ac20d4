"""A log that nobody reads. Each test has a real pipe, which is full before the first line is written."""

import contextlib
import io
import json
import logging
import os
import subprocess
import sys

import pytest

from kubeloop import logqueue
from kubeloop.logqueue import DROPPED_LINES, LogQueue
from kubesandbox import objects
from kubesandbox.cluster import executable
from kubesandbox.waiting import wait_for
from tests.taintmanager.stories import started


def fill(descriptor):
    os.set_blocking(descriptor, False)
    with contextlib.suppress(BlockingIOError):
        while True:
            os.write(descriptor, b"\n" * 4096)
    os.set_blocking(descriptor, True)


@pytest.fixture
def pipe():
    reader, writer = os.pipe()
    fill(writer)
    with os.fdopen(reader) as reading, os.fdopen(writer, "w") as writing:
        yield reading, writing


def dropped_lines():
    return DROPPED_LINES.collect()[0].samples[0].value


def report(count):
    return b"dropped %d\n" % count


@pytest.mark.parametrize("is_blocking", [True, False])
def test_the_oldest_lines_are_dropped_and_a_line_in_their_place_says_how_many(pipe, monkeypatch, is_blocking):
    monkeypatch.setattr(logqueue, "LIMIT_BYTES", 100)
    (reading, writing), before = pipe, dropped_lines()
    os.set_blocking(writing.fileno(), is_blocking)
    queue = LogQueue(writing.fileno(), report)

    for number in range(1000):
        queue.write(b"%04d\n" % number)

    expected, reported, kept = 0, 0, 0
    while expected < 1000:
        match reading.readline().split():
            case ["dropped", count]:
                expected, reported = expected + int(count), reported + int(count)
            case [number]:
                assert int(number) == expected
                expected, kept = expected + 1, kept + 1
    assert expected == 1000 and number == "0999" and kept <= 40
    assert dropped_lines() - before == reported
    assert os.get_blocking(writing.fileno()) == is_blocking


def test_lines_that_cannot_be_written_are_counted_and_reported_once_that_is_possible(tmp_path):
    before = dropped_lines()
    with (tmp_path / "log").open("wb") as log, (tmp_path / "log").open("rb") as unwritable:
        queue = LogQueue(unwritable.fileno(), report)
        for line in (b"lost\n", b"lost too\n"):
            queue.write(line)
            queue.wait_written(60)
        os.dup2(log.fileno(), unwritable.fileno())
        for line in (b"kept\n", b"kept too\n"):
            queue.write(line)
            queue.wait_written(60)
    assert (tmp_path / "log").read_text() == "dropped 2\nkept\nkept too\n"
    assert dropped_lines() - before == 2


DYING = """
import sys
from kubeloop import logqueue, logs
logqueue.LIMIT_BYTES, logs._EXIT_SECONDS = 2000, float(sys.argv[1])
logs.configure("info", "json", queued=True)
for number in range(500):
    logs.Log("kubeloop").info("a line", number=number)
print("logged", flush=True)
raise RuntimeError("a bug")
"""


@contextlib.contextmanager
def running(*command, stderr):
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=stderr) as process:
        try:
            yield process
        finally:
            process.kill()


def test_an_exit_waits_for_the_queued_lines_and_the_traceback_follows_them(pipe):
    reading, writing = pipe
    with running(sys.executable, "-c", DYING, "60", stderr=writing) as process:
        writing.close()
        process.stdout.readline()
        log, _, traceback = reading.read().partition("Traceback")

    lines = [json.loads(line) for line in log.split("\n") if line]
    assert lines[-1]["number"] == 499 and traceback.endswith("RuntimeError: a bug\n")
    assert sum(line.get("lines", 1) for line in lines) == 500 > len(lines)


def test_a_pipe_that_is_never_read_does_not_hang_the_exit(pipe):
    with running(sys.executable, "-c", DYING, "0.01", stderr=pipe[1]) as process:
        assert process.wait(60) == 1


def test_on_virtual_time_an_unread_log_delays_no_eviction_and_costs_no_lease(sim, pipe, monkeypatch):
    monkeypatch.setattr(logqueue, "LIMIT_BYTES", 1000)
    queue = LogQueue(pipe[1].fileno(), report)
    stream = io.TextIOWrapper(queue, "utf-8", line_buffering=True)
    logger, before = logging.getLogger("taintmanager"), dropped_lines()
    monkeypatch.setattr(logger, "handlers", [*logger.handlers, logging.StreamHandler(stream)])
    sim.add_node("a")
    names = [f"web-{number}" for number in range(200)]
    for name in names:
        sim.add_pod(name, "a")
    replica, tainted_at = started(sim), sim.now

    sim.taint("a", "x")
    sim.advance(30)

    assert sim.evicted_at == dict.fromkeys(names, pytest.approx(tainted_at, abs=1))
    assert replica.is_leading
    assert dropped_lines() > before
    # The queue's thread must finish now, or it would write to whatever gets the pipe's descriptor in the next test.
    pipe[0].close()
    queue.wait_written(60)


def test_both_controllers_lead_and_a_dead_nodes_pod_is_evicted_while_nobody_reads(cluster, pipe):
    kubelets = cluster.kubelets("a", "b", heartbeat_seconds=0.2)
    for name in "ab":
        cluster.add_pod(f"on-{name}", name, tolerations=[objects.toleration(objects.UNREACHABLE, 0)])
    kubelets.fail("a")
    common = [f"--kubeconfig={cluster.kubeconfig}", "--http-address=127.0.0.1:0"]
    hasty = ["--node-monitor-period=200ms", "--node-monitor-grace-period=2s"]

    with (
        running(executable("node-lifecycle"), *common, *hasty, stderr=pipe[1]),
        running(executable("taint-manager"), *common, "--settle-period=0s", stderr=pipe[1]),
    ):
        wait_for(lambda: "on-a" not in cluster.surviving_pods("default"), "the eviction", timeout=60)
        assert any("evicted a pod pod=default/on-a" in line for line in pipe[0])
