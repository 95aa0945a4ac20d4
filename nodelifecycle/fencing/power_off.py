"""Rules 5 to 7: turns one machine off at a time, and then checks that every other is still on.

The request is stored before it is sent. So a new leader makes the same check, and knows whose turn it is.
"""

import asyncio
import functools
import math
from collections.abc import Callable
from typing import NamedTuple

from kubeloop.api import Api, decode
from kubeloop.clock import timestamp
from kubeloop.errors import ApiError
from kubeloop.pacing import wait_at_most
from kubeloop.wire import resource_path
from nodelifecycle.fencing import edits, rules
from nodelifecycle.fencing.observer import Observer
from nodelifecycle.fencing.pods import Pod, check_pods
from nodelifecycle.fencing.reasons import Reason, Wait
from nodelifecycle.fencing.rules import Asked
from nodelifecycle.fencing.service import PowerService
from nodelifecycle.fencing.state import OTHER_NODE_SILENT, PowerOff, Stop, with_power_off, with_stop, without_power_off
from nodelifecycle.fencing.store import Store
from nodelifecycle.fencing.telemetry import Telemetry
from nodelifecycle.fencing.witness import Witness
from nodelifecycle.nodes import Node
from nodelifecycle.taints.out_of_service import fencing_taint, not_after, off_ends_at, our_out_of_service
from nodelifecycle.taints.reconciler import TaintReconciler

_LIVE_READ_SECONDS = 5.0
"""How old the live reads of the pods and the Lease may be when the request is sent."""
_LONGEST_PAUSE_SECONDS = 3600.0


class _Requests(NamedTuple):
    """The requests to turn one machine off since its last heartbeat."""

    heard_at: float
    sent: int = 0
    next_at: float = -math.inf
    waits_until: float = -math.inf
    """Until when the next one waits for other nodes that are returning."""


class PowerOffs:
    def __init__(
        self,
        api: Api,
        observer: Observer,
        service: PowerService,
        store: Store,
        witness: Witness,
        tainter: TaintReconciler,
        telemetry: Telemetry,
    ) -> None:
        self._api = api
        self._clock = api.clock
        self._observer = observer
        self._nodes = observer.cache.nodes
        self._timeout = observer.settings.fence_timeout
        self._service = service
        self._store = store
        self._witness = witness
        self._tainter = tainter
        self._telemetry = telemetry
        self._sending = asyncio.Lock()
        self._wake = asyncio.Event()
        self._tried_at: dict[str, float] = {}
        """For each UID, when we last asked to turn that machine off."""
        self._requests: dict[str, _Requests] = {}
        """By UID."""
        self._failure = ""
        """What went wrong with the latest request."""
        self._over: tuple[PowerOff, float] | None = None
        """A request that has had its effect, and the moment after which a heartbeat shows that it spared a node."""
        self._checked: PowerOff | None = None
        """A request that has proved to have spared every other node."""
        self.in_flight: str | None = None
        """The UID of the node whose request the service has yet to answer."""

    async def run(self, on_checked: Callable[[str], None]) -> None:
        """`on_checked` is given the name of a node that may now be fenced, as far as rule 6 goes."""
        period = self._observer.settings.node_monitor_period
        await self._store.loaded.wait()
        while True:
            self._wake.clear()
            if request := self._store.state.power_off:
                try:
                    await self._follow(request, on_checked)
                except ApiError as error:
                    self._telemetry.failed(request.node, error)
            await wait_at_most(period / 5 if request else period, self._wake)

    def on_node(self, old: Node | None, new: Node | None) -> None:
        if old and new is None:
            self._tried_at.pop(old.uid, None)
            self._requests.pop(old.uid, None)
        if (request := self._store.state.power_off) is None or new is None:
            return
        if new.name == request.node:
            self._wake.set()
        elif old and old.boot_id != new.boot_id and request != self._checked and new.uid in request.heartbeating:
            self._stop(request, [new.name])

    async def check_others(self, node: Node) -> Wait | None:
        """Rule 6, for a node that reads off: why it may not be fenced yet."""
        if (request := self._unchecked(node)) is None:
            return None
        await self._note_over(request)
        return Wait(Reason.CHECKING_OTHERS)

    def is_unchecked(self, node: Node) -> bool:
        return self._unchecked(node) is not None

    async def turn_off(self, node: Node, asked: Asked, rivals: Callable[[], list[Node]]) -> Wait:
        """Turn the machine off if every rule allows it. `rivals` gives the other nodes that wait for their turn."""
        request = self._store.state.power_off
        if request and request.uid == node.uid and not self._has_passed(not_after(request.announced_at, self._timeout)):
            return Wait(Reason.OFF_REQUESTED, self._failure)
        if self._clock.now() < self._requests_since(asked).next_at:
            return Wait(Reason.OFF_REQUESTED)
        # The API server's cache will do for a first look, which is repeated in each monitor period.
        if wait := self._check(node, asked) or await self._check_pods(node, {"resourceVersion": "0"}):
            return wait
        # A machine that will not turn off must not keep the others waiting for ever.
        if self._sending.locked() or any(self._last_try(other) < self._last_try(node) for other in rivals()):
            return Wait(Reason.ANOTHER_MACHINE)
        if wait := rules.check_one_at_a_time(node, self._store.state.power_off) or self._check_returns(asked):
            return wait
        if self._observer.cache.dry_run:
            if node.uid not in self._tried_at:
                self._telemetry.powering_off(node)
            self._tried_at[node.uid] = -math.inf
            return Wait(Reason.OFF_REQUESTED, "but this is a dry run")
        async with self._sending:
            return await self._send(node, asked)

    async def _send(self, node: Node, asked: Asked) -> Wait:
        observer, announced_at = self._observer, int(self._clock.wall())
        self._tried_at[node.uid] = self._clock.now()
        await observer.leases.refresh_all()
        if wait := self._check(node, asked, exact=True) or self._check_returns(asked):
            return wait
        # The taint comes before the live read of the pods, so that the scheduler adds none after it.
        node = self._nodes[node.name]
        edit = edits.announce_off(node, node.boot_id, timestamp(announced_at))
        await self._tainter.write(node, edit, lambda: self._check(node, asked, exact=True) is None)
        if wait := await self._check_pods(node, {}) or self._check_returns(asked):
            return wait
        read_at = self._clock.now()
        request = PowerOff(node.name, node.uid, announced_at, self._others_heartbeating(node))
        self._store.change(functools.partial(with_power_off, new=request))
        self._failure = ""
        self._wake.set()
        await self._store.save()
        await observer.read_heartbeat(node.name)
        deadline = not_after(announced_at, self._timeout)
        if wait := self._check(node, asked, exact=True) or rules.check_one_at_a_time(node, self._store.state.power_off):
            return wait
        is_in_time = self._clock.now() - read_at <= _LIVE_READ_SECONDS and self._clock.wall() < deadline
        if not (is_in_time and self._api.may_write() and _is_announced(self._nodes[node.name], announced_at)):
            return Wait(Reason.WRITE_FAILED, "the checks before turning the machine off had gone stale")
        self._telemetry.powering_off(node)
        self._note_sent(asked)
        self.in_flight = node.uid
        try:
            self._failure = await self._service.turn_off(node, deadline)
        finally:
            self.in_flight = None
        return Wait(Reason.OFF_REQUESTED, self._failure)

    def _requests_since(self, asked: Asked) -> _Requests:
        requests = self._requests.get(asked.uid)
        return requests if requests and requests.heard_at == asked.heard_at else _Requests(asked.heard_at)

    def _note_sent(self, asked: Asked) -> None:
        """Back off for a dead BMC, since any other node that fails just after a request stops fencing."""
        earlier = self._requests_since(asked).sent
        pause = min(self._timeout * 4 ** min(earlier, 10), _LONGEST_PAUSE_SECONDS)
        self._requests[asked.uid] = _Requests(asked.heard_at, earlier + 1, self._clock.now() + pause)

    def _check(self, node: Node, asked: Asked, *, exact: bool = False) -> Wait | None:
        if (current := self._observer.still_silent(node, asked)) is None:
            return Wait(Reason.ASKING)
        is_wrong = self._witness.has_wrong_address(node.name)
        return rules.check_power_off(current, self._observer.facts(current, has_wrong_address=is_wrong, exact=exact))

    def _check_returns(self, asked: Asked) -> Wait | None:
        now, settings, requests = self._clock.now(), self._observer.settings, self._requests_since(asked)
        if not (names := self._observer.heartbeats.just_returned(now)):
            return None
        next_try = self._timeout + 2 * settings.node_monitor_period
        until = rules.end_of_wait_for_returns(
            requests.waits_until, now, longest=settings.silence_seconds, next_try=next_try
        )
        self._requests[asked.uid] = requests._replace(waits_until=until)
        return Wait(Reason.OTHER_NODE_RETURNING, min(names)) if now < until else None

    async def _check_pods(self, node: Node, params: dict[str, str]) -> Wait | None:
        items = self._api.items(resource_path("pods"), {"fieldSelector": f"spec.nodeName={node.name}", **params})
        return check_pods([decode(raw, Pod) async for raw in items])

    def _others_heartbeating(self, target: Node) -> tuple[str, ...]:
        heard_at, is_silent = self._observer.heartbeats.heard_at, self._observer.is_silent
        alive = (node for name, node in self._nodes.items() if heard_at(name) > -math.inf and not is_silent(name))
        return tuple(sorted(node.uid for node in alive if node.uid != target.uid))

    def _last_try(self, node: Node) -> float:
        return self._tried_at.get(node.uid, -math.inf)

    def _has_passed(self, wall: float) -> bool:
        return self._clock.now() >= self._clock.latest_from_wall(wall)

    def _unchecked(self, node: Node) -> PowerOff | None:
        """It goes by name, since a Node that was registered again has the same address."""
        request = self._store.state.power_off
        return request if request and request.node == node.name and request != self._checked else None

    async def _note_over(self, request: PowerOff) -> None:
        if self._over is None or self._over[0] != request:
            await self._observer.leases.refresh_all()
            # A heartbeat that a machine sent just before it lost power may take a moment to be stored.
            self._over = request, self._clock.now() + self._observer.settings.node_monitor_grace_period / 50

    async def _follow(self, request: PowerOff, on_checked: Callable[[str], None]) -> None:
        has_ended = self._has_passed(off_ends_at(request.announced_at, self._timeout))
        node = self._nodes.get(request.node)
        if request == self._checked and (has_ended or (node and our_out_of_service(node))):
            self._store.change(functools.partial(without_power_off, done=request))
            return
        if has_ended:
            await self._note_over(request)
        if request != self._checked and await self._have_others_answered(request):
            self._checked = request
            on_checked(request.node)
        if not has_ended and (node := self._nodes.get(request.node)) and fencing_taint(node) is None:
            await self._announce_again(node, request)

    async def _have_others_answered(self, request: PowerOff) -> bool:
        others = self._find_others(request)
        if others.lost:
            await self._observer.leases.refresh_all()
            others = self._find_others(request)
        if self._store.state.power_off != request:
            return False
        if others.lost and not self._observer.is_blind():
            self._stop(request, others.lost)
        return not others.awaited and self._over is not None and self._over[0] == request

    def _find_others(self, request: PowerOff) -> rules.Others:
        heartbeats, now = self._observer.heartbeats, self._clock.now()
        since = self._over[1] if self._over and self._over[0] == request else math.inf
        half_grace = self._observer.settings.node_monitor_grace_period / 2
        return rules.find_others(
            request,
            {node.uid: name for name, node in self._nodes.items()},
            heard_since={name for name in self._nodes if heartbeats.renewed_at(name) > since},
            late={name for name in self._nodes if heartbeats.silent_seconds(name, now) > half_grace},
        )

    async def _announce_again(self, node: Node, request: PowerOff) -> None:
        """The Node was registered again, or someone removed the taint, and the machine may yet be turned off."""
        boot_id = "" if rules.check_boot_id(node) else node.boot_id
        edit = edits.announce_off(node, boot_id, timestamp(request.announced_at))
        await self._tainter.write(node, edit, lambda: True)

    def _stop(self, request: PowerOff, lost: list[str]) -> None:
        names = ", ".join(lost[:3]) + (f" and {len(lost) - 3} more" if len(lost) > 3 else "")
        message = f"{names} went down after the request to turn {request.node} off, so their addresses may be swapped"
        stop = Stop(OTHER_NODE_SILENT, request.node, message, timestamp(self._clock.wall()))
        self._store.change(lambda state: without_power_off(with_stop(state, stop), request))
        for node in filter(None, map(self._nodes.get, (request.node, *lost))):
            self._witness.distrust(node)


def _is_announced(node: Node, announced_at: int) -> bool:
    taint = fencing_taint(node)
    return taint is not None and taint.time_added == timestamp(announced_at)
