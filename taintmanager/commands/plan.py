"""`plan`: the taints are added to a copy of the node, and each pod is decided as the leader would decide it."""

import asyncio
from collections import Counter
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from kubeloop.api import Api
from kubeloop.errors import Fatal
from kubeloop.objects import HEALTH_TAINTS, UNREACHABLE, Taint, View
from taintmanager.cases import Case, Setback
from taintmanager.clocks import advance
from taintmanager.commands import output
from taintmanager.commands.fates import Fate, Outcome, fate
from taintmanager.commands.leader import Manager, Summary, find_manager
from taintmanager.commands.output import Block, Grid, Line
from taintmanager.commands.rows import counted, relative
from taintmanager.commands.scene import Scene, node_informer
from taintmanager.decision import Reason, Verdict
from taintmanager.objects import Node

_ASKED_AT_ONCE = 16


class Plan(View, frozen=True):
    leader: Summary
    notes: list[str]
    node: str
    taints: list[str]
    """All that the node would have."""
    pods: list[Fate]


async def show(
    api: Api, namespace: str | None, name: str, taints: Sequence[Taint], *, asks: bool, as_json: bool
) -> None:
    nodes, _ = await node_informer(api).read()
    if name not in nodes:
        raise Fatal(f"there is no node {name}; `kubectl get nodes` lists them")
    scene = await Scene.read(api, await find_manager(api, namespace), nodes, only=name)
    node = _suppose(scene, nodes[name], taints)
    cases = await scene.cases_on(name)
    fates = await _ask_all(scene, cases) if asks else [fate(scene, case) for case in cases]

    outcomes = {each.outcome for each in fates}
    if outcomes & {Outcome.EVICT, Outcome.ASK} and not scene.brake.has_place_for(name):
        rate = scene.world.settings.pod_eviction_rate
        scene.notes.append(f"Many nodes are losing pods, so this one would share {rate:g} evictions a second.")
    if asks:
        scene.notes.append("Hooks answered for the cluster as it is now; after one eviction they may answer otherwise.")
    shown = [f"{taint.key}={taint.value}" if taint.value else taint.key for taint in node.taints]
    plan = Plan(scene.manager.summary, scene.notes, name, shown, fates)
    output.emit(plan, _blocks(plan), as_json=as_json)


def _suppose(scene: Scene, node: Node, taints: Sequence[Taint]) -> Node:
    """As with `kubectl taint --overwrite`. A taint that the node already has keeps its clock."""
    world, added = scene.world, {taint.key: taint for taint in taints}
    if not scene.knows_clocks(node.name):
        scene.notes.append("The clock of a taint that the node already has is not stored, so it is counted from now.")
    node = replace(node, taints=tuple(({taint.key: taint for taint in node.taints} | added).values()))
    if node.is_ready and added.keys() & HEALTH_TAINTS:
        scene.notes.append("This supposes that the node has failed: on a Ready node a health taint evicts nothing.")
        node = replace(node, ready="Unknown" if UNREACHABLE in added else "False")
        world.not_ready_nodes += 1
    world.nodes.items[node.name] = node
    clocks = advance(world.clocks.get(node.name), node, scene.now, gap_seconds=None)
    assert clocks
    world.clocks[node.name] = clocks
    return node


async def _ask_all(scene: Scene, cases: Sequence[Case]) -> list[Fate]:
    turns = asyncio.Semaphore(_ASKED_AT_ONCE)

    async def ask(case: Case) -> Fate:
        async with turns:
            return await _ask(scene, case)

    try:
        return await asyncio.gather(*map(ask, cases))
    finally:
        await scene.reviewers.keep_only(())


async def _ask(scene: Scene, case: Case) -> Fate:
    unasked, (verdict, _) = fate(scene, case), scene.forecast(case)
    if verdict.hook is None or unasked.outcome is not Outcome.ASK:
        return unasked
    if not (cause := _obstacle(scene.manager, verdict)):
        result = await scene.reviews.learn_volumes(case) or await scene.reviews.ask(case, verdict, verdict.hook)
        if not isinstance(result, Setback):
            message = f"{unasked.message}, and it would: {result.message}"
            return replace(unasked, outcome=Outcome.EVICT, message=message, max_hold_after_seconds=None)
        assert result.hold
        if result.hold.reason == Reason.VETOED:
            return replace(unasked, outcome=Outcome.HOLD, message=f"{unasked.hook} would veto: {result.hold.message}")
        cause = result.hold.message  # A failure from this machine says nothing of what the leader would hear.
    return replace(unasked, message=f"{unasked.message}; that could not be checked, because {cause}")


def _obstacle(manager: Manager, verdict: Verdict) -> str | None:
    """A report can be forged, so it never makes us run code, and only a trusted one names a URL or a Secret's home."""
    assert verdict.hook
    is_from_flags = not (verdict.policy and verdict.policy.hook)
    if verdict.hook.plugin:
        return "a plugin runs only inside the controller"
    if (is_from_flags or verdict.hook.secret_name) and not manager.is_trusted:
        return "taint-manager's namespace is not certain; confirm it with --namespace"
    if verdict.hook.secret_name and not verdict.hook.url.startswith("https:"):
        return "its token would leave this machine unencrypted"
    if is_from_flags and manager.state and manager.state.hook and manager.state.hook.has_credentials:
        return "only the controller has this hook's credentials"
    return None


def _blocks(plan: Plan) -> Iterator[Block]:
    counts = Counter(pod.outcome for pod in plan.pods)
    tally = ", ".join(f"{counts[outcome]} {outcome}" for outcome in Outcome if counts[outcome])
    yield Line(f"{plan.node} with {', '.join(plan.taints)}", "bold")
    yield from (Line(note, "yellow") for note in plan.notes)
    yield Line(counted(len(plan.pods), "pod") + (f": {tally}" if tally else "") + ". Nothing was changed.")
    if plan.pods:
        yield Line()
        ordered = sorted(plan.pods, key=lambda pod: (list(Outcome).index(pod.outcome), pod.after_seconds or 0))
        rows = [(f"{p.namespace}/{p.name}", p.outcome, relative(p.after_seconds), _why(p)) for p in ordered]
        yield Grid(("POD", "OUTCOME", "WHEN", "WHY"), rows)


def _why(pod: Fate) -> str:
    limit = None if pod.max_hold_after_seconds is None else f"maxHold evicts it {relative(pod.max_hold_after_seconds)}"
    return "; ".join(filter(None, (pod.grounds, pod.message, limit)))
