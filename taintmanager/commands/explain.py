"""`explain`: everything that went into the verdict on one pod."""

from collections.abc import Iterator, Sequence

import msgspec

from kubeloop.api import Api
from kubeloop.errors import ApiError, Fatal
from kubeloop.objects import OUT_OF_SERVICE, UNREACHABLE, Taint, View
from kubeloop.wire import resource_path
from taintmanager.commands import output
from taintmanager.commands.advice import Awaited
from taintmanager.commands.arguments import PodName
from taintmanager.commands.forecast import Forecast, Prediction, forecast_together, when_drained, when_due
from taintmanager.commands.leader import Summary, find_manager
from taintmanager.commands.output import Block, Grid, Line
from taintmanager.commands.overrides import in_force, read_overrides
from taintmanager.commands.pinned import may_be_pinned, pinned_row
from taintmanager.commands.rows import (
    NodeRow,
    PodRow,
    State,
    advice_blocks,
    node_row,
    pod_row,
    relative,
    row_from_conditions,
    span,
)
from taintmanager.commands.scenario import suppose
from taintmanager.commands.snapshot import FROM_CACHE, CommandSnapshot, read_nodes
from taintmanager.commands.webhooks import read_guards
from taintmanager.objects import Pod, Toleration
from taintmanager.parsing import parse_pod
from taintmanager.rules import conditions
from taintmanager.rules.holds import Reason
from taintmanager.rules.tolerations import FOR_EVER, allowance

_MOST_NAMED = 10


class TolerationRow(View, frozen=True):
    taint: str
    toleration: str | None
    """The first that matches."""
    seconds: float | None
    """None is for ever."""


class Answer(View, frozen=True):
    decision: str
    message: str
    since: str | None


class Explanation(View, frozen=True):
    leader: Summary | None
    notes: list[str]
    pod: PodRow
    node: NodeRow | None
    tolerations: list[TolerationRow]
    forecast: Forecast | None = msgspec.field(name="fate")
    last_answer: Answer | None
    if_node_dies: Forecast | None
    if_out_of_service: Forecast | None
    """Both are for a pod on a Ready node."""
    if_drained: Forecast | None
    drains: str | None
    """Whether those of its namespace are guarded, in words."""


async def show(
    api: Api, namespace: str | None, wanted: PodName, *, fencer_namespace: str | None, as_json: bool
) -> None:
    pod = await _find_pod(api, wanted, namespace)
    try:
        explanation = await explain(await read_snapshot(api, namespace, fencer_namespace, pod), pod)
    except ApiError as error:
        if error.status != 403:
            raise
        explanation = await from_conditions(api, pod, error)
    output.emit(explanation, _blocks(explanation), as_json=as_json)


async def _find_pod(api: Api, wanted: PodName, hint: str | None) -> Pod:
    """`hint` is `--namespace`, which people used to kubectl give for the pod's."""
    if namespace := wanted.namespace or hint:
        if raw := await api.find(resource_path("pods", wanted.name, namespace=namespace)):
            return parse_pod(raw)
        if wanted.namespace or not await _has_leader(api, namespace):
            raise Fatal(f"there is no pod {namespace}/{wanted.name}; if it was evicted, `kubectl get events` says so")
    query = {"fieldSelector": f"metadata.name={wanted.name}", **FROM_CACHE}
    try:
        pods = [parse_pod(raw) async for raw in api.items(resource_path("pods"), query)]
    except ApiError as error:
        if error.status != 403:
            raise
        raise Fatal(f"you may not search every namespace for {wanted.name}; name the pod's with -n") from error
    if not pods:
        raise Fatal(f"no namespace has a pod {wanted.name}; if it was evicted, `kubectl get events -A` says so")
    if len(pods) > 1:
        homes = ", ".join(sorted(pod.namespace for pod in pods)[:_MOST_NAMED])
        raise Fatal(f"{len(pods)} namespaces have a pod {wanted.name} ({homes}); choose one with -n")
    return pods[0]


async def _has_leader(api: Api, namespace: str) -> bool:
    return (await find_manager(api, namespace)).summary.namespace is not None


async def read_snapshot(api: Api, namespace: str | None, fencer_namespace: str | None, pod: Pod) -> CommandSnapshot:
    """Of the pod's namespace, which has its group and its disruption budget too."""
    if namespace == pod.namespace and not await _has_leader(api, namespace):
        namespace = None
    manager, only = await find_manager(api, namespace), None if may_be_pinned(pod) else {pod.node}
    snapshot = await CommandSnapshot.read(api, manager, await read_nodes(api), only=only, pods_of=pod.namespace)
    await snapshot.read_fencer(fencer_namespace)
    return snapshot


async def explain(snapshot: CommandSnapshot, pod: Pod) -> Explanation:
    leader, notes = snapshot.manager.summary, snapshot.caveats
    if may_be_pinned(pod) and (pinned := await pinned_row(snapshot, pod)):
        dead = node_row(snapshot, pinned.node) if pinned.node in snapshot.nodes else None
        return Explanation(leader, notes, pinned, dead, [], None, None, None, None, None, None)
    node = node_row(snapshot, pod.node) if pod.node in snapshot.nodes else None
    tolerations = [_toleration(pod, taint.key, taint.value) for taint in (node.taints if node else ())]
    row, is_running = pod_row(snapshot, await snapshot.decide_pod(pod)), node is not None and not pod.is_terminating
    pods = [pod, *(each for each in (await snapshot.pods_on(pod.node) if is_running else ()) if each.uid != pod.uid)]
    future = await _when_due(snapshot, pods)
    if not snapshot.knows_clocks(pod.node):
        future = msgspec.structs.replace(future, after_seconds=None, max_hold_after_seconds=None)
    dies = off = drained = guard = None
    if is_running:
        guard = (await read_guards(snapshot.api, snapshot.manager, [pod.namespace]))[pod.namespace]
        drained = (await forecast_together(snapshot, [await when_drained(snapshot, each, guard) for each in pods]))[0]
    if is_running and pod.node in snapshot.ready_nodes:
        dies, off = [
            await _when_due(suppose(snapshot, [pod.node], [Taint(key, "", "NoExecute")]), pods)
            for key in (UNREACHABLE, OUT_OF_SERVICE)
        ]
    drains = str(guard) if guard else None
    return Explanation(leader, notes, row, node, tolerations, future, _last_answer(pod), dies, off, drained, drains)


async def _when_due(snapshot: CommandSnapshot, pods: Sequence[Pod]) -> Forecast:
    """For the first of a node's pods. The others may go before it."""
    cases = [when_due(snapshot, each) for each in await snapshot.decide_pods(pods)]
    return (await forecast_together(snapshot, cases))[0]


async def from_conditions(api: Api, pod: Pod, cause: Exception) -> Explanation:
    """For someone who may read the pod and little else."""
    row = row_from_conditions(pod, in_force((await read_overrides(api, pod.namespace)).by_name, pod, api.clock.wall()))
    note = f"Its taints, deadline and policy could not be checked, because {cause}"
    drains = str((await read_guards(api, None, [pod.namespace]))[pod.namespace])
    return Explanation(None, [note], row, None, [], None, _last_answer(pod), None, None, None, drains)


def _toleration(pod: Pod, key: str, value: str) -> TolerationRow:
    seconds, toleration, _ = allowance(pod.tolerations, key, value)
    described = _describe(toleration, pod.tolerations.index(toleration)) if toleration else None
    return TolerationRow(key, described, None if seconds == FOR_EVER else seconds)


def _describe(toleration: Toleration, index: int) -> str:
    words = (toleration.key or "any key", toleration.operator or "Equal", toleration.value)
    return f"tolerations[{index}] ({' '.join(filter(None, words))})"


def _last_answer(pod: Pod) -> Answer | None:
    started, held = pod.condition(conditions.STARTED), pod.condition(conditions.HELD)
    if started and started.reason == "Approved":
        return Answer("approve", started.message, started.last_transition_time)
    for condition in (started, held):
        if condition and condition.reason == Reason.HOOK_FAILED:
            return Answer("failure", condition.message, None)
    veto = pod.condition(conditions.VETOED) or pod.condition(conditions.DRAIN_VETOED)
    return Answer("veto", veto.message, veto.last_transition_time) if veto else None


def _blocks(explanation: Explanation) -> Iterator[Block]:
    pod = explanation.pod
    yield Line(f"{pod.namespace}/{pod.name}", "bold")
    yield from (Line(note, "bold yellow") for note in explanation.notes)
    yield Grid((), [*_facts(explanation), *prospects(explanation)])
    if pod.waits_for:
        yield Line()
        yield from advice_blocks(pod.waits_for)


def _facts(explanation: Explanation) -> Iterator[tuple[str, str]]:
    pod, node, future, answer = explanation.pod, explanation.node, explanation.forecast, explanation.last_answer
    yield "State", pod.state
    yield "Why", pod.why
    if pod.override:
        yield "Override", str(pod.override)
    if pod.waits_for and pod.waits_for.what is not Awaited.VOLUMES:
        yield "Waits for", f"{pod.waits_for.what.words}: {pod.waits_for.message}"
    if pod.node:
        yield "Node", f"{node.name} (Ready={node.ready})" if node else pod.node
    if pod.state is State.PINNED:
        yield from (("Taint", str(taint)) for taint in (node.taints if node else ()))
        if pod.policy:
            yield "Policy", pod.policy
        if pod.due_at:
            yield "Deadline", f"{pod.due_at} ({relative(pod.due_in_seconds)}): its policy's replaceLocalVolumesAfter"
        return
    for taint, row in zip(node.taints if node else (), explanation.tolerations, strict=True):
        length = "ever" if row.seconds is None else span(row.seconds)
        yield "Taint", str(taint)
        yield "Toleration", f"{row.toleration} for {length}" if row.toleration else "none matches"
    if future and future.grounds:
        yield "Policy", future.policy or "none matches"
        when = f"{pod.due_at} ({relative(pod.due_in_seconds)})" if pod.due_at else "unknown"
        yield "Deadline", f"{when}: {future.grounds}"
        if future.message != pod.message:
            yield "When due", future.message
        if future.max_hold_after_seconds is not None:
            yield "maxHold", f"evicts it {relative(future.max_hold_after_seconds)}"
    elif (dies := explanation.if_node_dies) and dies.grounds:
        yield "Policy", dies.policy or "none matches"
    if answer:
        yield "Last answer", f"{answer.decision}{f' since {answer.since}' if answer.since else ''}: {answer.message}"
    elif future and future.hook:
        yield "Last answer", "none on record"


def prospects(explanation: Explanation) -> Iterator[tuple[str, str]]:
    """What has not happened to the pod, but could."""
    if dies := explanation.if_node_dies:
        yield "If its node dies", _prospect(dies, explanation)
    if off := explanation.if_out_of_service:
        yield "If out of service", _prospect(off, explanation)
    if drained := explanation.if_drained:
        yield "If drained", _prospect(drained, explanation)
    if explanation.drains and not (drained and explanation.drains in drained.message):
        yield "Drains", explanation.drains


def _prospect(future: Forecast, explanation: Explanation) -> str:
    when = f" {span(future.after_seconds)} after the taint" if future.after_seconds else ""
    if future.outcome is Prediction.HOLD:
        when = f" from{when}" if when else ""
    usual = explanation.if_node_dies.policy if explanation.if_node_dies else explanation.pod.policy
    policy = f" (EvictionPolicy {future.policy})" if future.policy not in (None, usual) else ""
    return f"{future.outcome}{when}{policy}: {future.why}"
