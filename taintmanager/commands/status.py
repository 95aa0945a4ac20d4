"""`status`: the tainted nodes, what is becoming of each of their pods, and the brakes."""

import asyncio
import math
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Iterator, Mapping

import click
import msgspec
from rich.live import Live

from kubeloop.api import Api
from kubeloop.errors import ApiError, Fatal
from kubeloop.informer import Informer
from kubeloop.objects import View
from taintmanager.commands import output
from taintmanager.commands.leader import Summary, find_manager
from taintmanager.commands.output import Block, Grid, Line
from taintmanager.commands.rows import NodeRow, PodRow, State, counted, node_row, pod_row, relative, span
from taintmanager.commands.snapshot import CommandSnapshot, node_informer, read_nodes
from taintmanager.objects import Node

_PAUSE_SECONDS = 1.0
_REST_FACTOR = 4
"""A watcher rests this many times as long as it read, so that it adds little to a struggling server's load."""
_ORDER = {state: rank for rank, state in enumerate(State)}
_ONLY_COUNTED = (State.STAYS, State.UNMANAGED)


class Brakes(View, frozen=True):
    settling_seconds: int
    fast_nodes: list[str]
    fast_node_limit: int
    pod_eviction_rate: float
    paced_pods: int


class Status(View, frozen=True):
    leader: Summary
    notes: list[str]
    brakes: Brakes
    nodes: list[NodeRow]
    pods: list[PodRow]


async def show(api: Api, namespace: str | None, *, as_json: bool) -> None:
    nodes = await read_nodes(api)
    status = await _read(api, namespace, nodes)
    output.emit(status, _blocks(status), as_json=as_json)


async def follow(api: Api, namespace: str | None, *, as_json: bool) -> None:
    informer = node_informer(api)
    informer.items, _ = await informer.read()  # This fails on a wrong kubeconfig, where the watch would retry.
    readings = _readings(api, namespace, informer, await _read(api, namespace, informer.items))
    console = output.new_console()
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(informer.run())
        if console.is_terminal and not as_json:
            with Live(console=console, auto_refresh=False) as live:
                async for status in readings:
                    live.update(output.drawn(_blocks(status), console.width), refresh=True)
        last = None
        async for status in readings:
            if (gist := _without_countdowns(status)) != last:
                last = gist
                click.echo(output.to_json(status) if as_json else output.to_text([*_blocks(status), Line()]))


async def _readings(api: Api, namespace: str | None, nodes: Informer[Node], status: Status) -> AsyncIterator[Status]:
    yield status
    took = 0.0
    while True:
        await asyncio.sleep(max(_PAUSE_SECONDS, _REST_FACTOR * took))
        started = api.clock.now()
        try:
            status = await _read(api, namespace, nodes.items)
            took = api.clock.now() - started
            yield status
        except (ApiError, Fatal) as error:
            yield msgspec.structs.replace(status, notes=[f"This is out of date: {error}", *status.notes])


def _without_countdowns(status: Status) -> object:
    pods = [(pod.namespace, pod.name, pod.node, pod.state, pod.reason, pod.due_at) for pod in status.pods]
    held = [pod.message for pod in status.pods if pod.state is State.HELD]
    nodes = [(node.name, node.ready, node.settling, [(t.key, t.value) for t in node.taints]) for node in status.nodes]
    return status.leader.identity, status.notes, status.brakes.fast_nodes, nodes, pods, held


async def _read(api: Api, namespace: str | None, nodes: Mapping[str, Node]) -> Status:
    snapshot = await CommandSnapshot.read(api, await find_manager(api, namespace), nodes)
    names = sorted(snapshot.clocks)

    async def rows_on(node: str) -> list[PodRow]:
        return [pod_row(snapshot, decided) for decided in await snapshot.decide_pods_on(node)]

    pods = [row for rows in await asyncio.gather(*map(rows_on, names)) for row in rows]
    if (state := snapshot.manager.live_state) and state.rival_deletions:
        lost = counted(state.rival_deletions, "pod")
        snapshot.caveats.append(
            f"The built-in evictor has deleted {lost} of ours, last {state.last_rival_pod}; run `check`."
        )
    brakes = Brakes(
        settling_seconds=math.ceil(max(0, snapshot.settling.until - snapshot.now)),
        fast_nodes=sorted(snapshot.fast_nodes),
        fast_node_limit=snapshot.fast_node_limit,
        pod_eviction_rate=snapshot.settings.pod_eviction_rate,
        paced_pods=sum(pod.state is State.PACED for pod in pods),
    )
    return Status(
        snapshot.manager.summary, snapshot.caveats, brakes, [node_row(snapshot, name) for name in names], pods
    )


def _blocks(status: Status) -> Iterator[Block]:
    leader, brakes = status.leader, status.brakes
    if leader.running:
        yield Line(f"Leader: {leader.identity} in {leader.namespace}, version {leader.version}")
        fast = f"{len(brakes.fast_nodes)} of at most {brakes.fast_node_limit} nodes at full speed"
        yield Line(f"Brakes: {fast}, {counted(brakes.paced_pods, 'pod')} paced")
    if settling := sum(node.settling for node in status.nodes):
        yield Line(f"Settling: {counted(settling, 'node')} for another {span(brakes.settling_seconds)}", "yellow")
    yield from (Line(note, "bold yellow") for note in status.notes)
    if not status.nodes:
        yield Line("No node has a NoExecute taint.")
        return
    counts = Counter(pod.state for pod in status.pods)
    tally = ", ".join(f"{counts[state]} {state}" for state in State if counts[state]) or "none"
    yield Line(f"Pods on {counted(len(status.nodes), 'tainted node')}: {tally}")
    by_node = defaultdict(list)
    for pod in sorted(status.pods, key=lambda pod: _ORDER[pod.state]):
        if pod.state not in _ONLY_COUNTED:
            by_node[pod.node].append((f"{pod.namespace}/{pod.name}", pod.state, relative(pod.due_in_seconds), pod.why))
    for node in status.nodes:
        yield Line()
        yield Line(f"{node.name} (Ready={node.ready}): {', '.join(map(str, node.taints))}", "bold")
        if node.lingering:
            yield Line("It is Ready but keeps a health taint. Is its node lifecycle controller running?", "yellow")
        if by_node[node.name]:
            yield Grid(("POD", "STATE", "DUE", "WHY"), by_node[node.name])
