"""The controllers with one safeguard taken out, to show that the simulation would notice.

Each is an edit to a function's source, compiled and swapped in for a while. When that source changes, `applied` says
which edit to bring up to date.
"""

import contextlib
import inspect
import pkgutil
import textwrap
from typing import NamedTuple
from unittest import mock


class Edit(NamedTuple):
    function: str
    old: str
    new: str

    @contextlib.contextmanager
    def applied(self):
        function = pkgutil.resolve_name(self.function)
        source = textwrap.dedent(inspect.getsource(function))
        assert self.old in source, f"tests/sim/mutants.py is out of date: {self.function} no longer has {self.old!r}"
        exec(source.replace(self.old, self.new), function.__globals__, made := {})
        original, function.__code__ = function.__code__, made[function.__name__].__code__
        try:
            yield
        finally:
            function.__code__ = original


class Swap(NamedTuple):
    target: str
    value: object

    def applied(self):
        return mock.patch(self.target, self.value)


class Mutant:
    def __init__(self, seed, kinds, *changes):
        """The story of `seed`, or else a later one of its theme, should end in a violation of one of `kinds`."""
        self.seed = seed
        self.kinds = set(kinds.split())
        self._changes = changes

    @contextlib.contextmanager
    def applied(self):
        with contextlib.ExitStack() as stack:
            for change in self._changes:
                stack.enter_context(change.applied())
            yield


async def _nothing_interrupted(*_):
    return {}


async def _no_wait(*_):
    return 0


_UNDUE = "not-due early"
_EVICTIONS = "taintmanager.eviction:Evictions."
_UNCONDITIONAL_MARK = Edit("taintmanager.conditions:status_patch", '"metadata": metadata, ', "")
_UNCONDITIONAL_DELETE = Edit(_EVICTIONS + "_write", "marked.path(), options", "marked.path(), {}")

MUTANTS = {
    "node-reread": Mutant(151, _UNDUE, Swap("taintmanager.look._covers", lambda cached, fresh: True)),
    "policy-reread": Mutant(
        73,
        "held early unapproved",
        Edit("taintmanager.look:Look.confirm", "world.policies.items != fresh_policies", "False"),
    ),
    "mark-preconditions": Mutant(32, _UNDUE + " unapproved", _UNCONDITIONAL_MARK),
    "delete-preconditions": Mutant(86, _UNDUE + " unapproved", _UNCONDITIONAL_DELETE),
    # Either the cancelled review or the check at each write is enough to stop a late approval.
    "recheck-after-review": Mutant(
        104,
        _UNDUE,
        Edit(_EVICTIONS + "_stands", " and self._is_due(attempt)", ""),
        Edit("taintmanager.scheduler:Scheduler._step", "case.job.cancel()", "pass"),
    ),
    "approval-expiry": Mutant(64, "unapproved", Swap("taintmanager.eviction.APPROVAL_SECONDS", 1e9)),
    "hold-on-hook-failure": Mutant(34, "unapproved", Swap("taintmanager.rescue.may_go_unanswered", lambda **_: True)),
    # A member that starts to leave voids the counts of reviews under way, which alone would also keep the quorum.
    "group-turns": Mutant(
        15,
        "quorum",
        Edit("taintmanager.lines:Lines.for_group", "Gate(1,", "Gate(9,"),
    ),
    "taking-marks-back": Mutant(
        36,
        "mark-left",
        Edit("taintmanager.conditions:status_patch", "and has_mark(pod)", "and False"),
    ),
    "retries": Mutant(36, "missed", Edit("taintmanager.cases:Case.suffer", "retry_at = now +", "retry_at = 1e9 +")),
    "history-replay": Mutant(1247, "early", Swap("taintmanager.store.find_interrupted", _nothing_interrupted)),
    "clock-calibration": Mutant(72, "early", Swap("kubeloop.clock.Clock.calibrate", lambda *_, **__: None)),
    "write-fence": Mutant(7, "not-leader", Edit("kubeloop.api:Api.write", "not self.may_write()", "False")),
    "full-time-when-bound-late": Mutant(
        2, "early", Edit("taintmanager.deadlines:deadlines", "max(since, bound_at)", "since")
    ),
    "node-uid": Mutant(
        41,
        "early",
        Edit("taintmanager.clocks:advance", "old.uid != node.uid", "False"),
        Edit("taintmanager.world:World._node_changed", "self.set_clocks(old.name, None)", "pass"),
    ),
    "settle-period": Mutant(58, "unsettled", Swap("taintmanager.decision.Settling.holds", lambda *_: False)),
    "ready-node": Mutant(
        298, _UNDUE, Edit("taintmanager.decision:_on_time", "(clocks.is_ready or is_settling)", "is_settling")
    ),
    "taint-patch-version": Mutant(
        359,
        "foreign-taint",
        Edit("nodelifecycle.taints:Edit.patch", '"resourceVersion": str(node.version)', ""),
    ),
    # Listing the Leases when their watch is quiet would alone also save a live node.
    "lease-reread": Mutant(
        69,
        "live-node",
        Swap("nodelifecycle.leases.Leases.read", _no_wait),
        Swap("nodelifecycle.leases.Leases.poll_if_stalled", lambda self: None),
    ),
    "blind-time": Mutant(
        29,
        "live-node",
        Swap("nodelifecycle.sight.Sight.observed", lambda self, now: now),
        Swap("nodelifecycle.sight.Sight.may_judge", lambda self, now: True),
    ),
}
