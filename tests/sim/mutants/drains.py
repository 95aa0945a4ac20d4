"""Drains and overrides with one safeguard taken out."""

from tests.sim.mutation import Edit, Mutant, Scripted, Swap

_ADMITTER = "taintmanager.drains.admitter:Admitter."
_APPROVER = "taintmanager.drains.approver:Approver."
_RESERVATIONS = "taintmanager.review.reservations."
_REVIEWER = "taintmanager.review.reviewer"
_DECISION = "taintmanager.rules.decision:"
_DECIDE_DRAIN = "taintmanager.rules.drains:decide_drain"
_PARSE = "taintmanager.overrides.parsing:parse_override"
_LIMITS = "taintmanager.overrides.parsing.LONGEST_SECONDS"
_STARVED = "undrained missed starved"
_APPROVED = "held min-ready unapproved early drained-held drained-unapproved below-quorum"
"""What an Approve would have excused."""
_HOUR, _WEEK = 3600, 7 * 24 * 3600


def _no_objection(*_):
    return None


MUTANTS = {
    "reservation": Mutant(
        6510,
        "below-quorum",
        Edit(_ADMITTER + "_reserve", "await self._writer.reserve(pod, approval, message, since=since)", "pod"),
    ),
    "recount-after-the-reservation": Mutant(
        6510,
        "below-quorum",
        Edit(
            _ADMITTER + "_reserve",
            "await self._approver.reviewer.recount(self._cache, reserved, verdict, approval.told)",
            "None",
        ),
    ),
    "recount-after-the-mark": Mutant(
        6781,
        "below-quorum",
        Edit(
            "taintmanager.eviction.evictor:Evictor._mark_and_delete",
            "await eviction.recount(pod, is_just_marked)",
            "None",
        ),
    ),
    "recount-what-the-hook-saw": Mutant(
        6534, "stale-approval", Edit(f"{_REVIEWER}:Reviewer.recount", "not counts.confirms(told)", "False")
    ),
    "reservation-outlasts-the-request": Mutant(6641, "below-quorum", Swap(_RESERVATIONS + "_LAPSE_SECONDS", 60.0)),
    "reservation-admits-briefly": Mutant(6648, "below-quorum", Swap(_RESERVATIONS + "_ADMIT_SECONDS", 90.0)),
    "reservation-lapses": Mutant(6595, _STARVED, Swap(_RESERVATIONS + "_LAPSE_SECONDS", 1e6)),
    "reservation-pauses": Mutant(6648, _STARVED, Swap(_RESERVATIONS + "_PAUSE_SECONDS", 0.0)),
    "reservation-is-removed": Mutant(
        6573,
        "reservation-left",
        Edit("taintmanager.drains.follower:DrainFollower._remove", "await self._writer.withdraw(pod)", "pass"),
    ),
    "shared-reservation-stays": Mutant(7151, "below-quorum", Edit(_ADMITTER + "_reserve", " and not shared:", ":")),
    "failover-before-drains": Mutant(6648, _STARVED, Swap(f"{_REVIEWER}.failover_hold", _no_objection)),
    "tie-break": Mutant(6570, "undrained", Swap(f"{_REVIEWER}.goes_first", _no_objection)),
    "foresee-the-budget": Mutant(6513, "needless-reservation", Edit(_APPROVER + "approve", "if hold:", "if False:")),
    "dry-drain": Mutant(6592, "dry-run-wrote", Edit(_ADMITTER + "_judge", "drain.is_dry_run or ", "")),
    "drain-asks-the-hook": Mutant(
        6512, "drained-unapproved", Edit(_APPROVER + "approve", "verdict.hook is None", "True")
    ),
    "drain-only-if-guarded": Mutant(7205, "needless-refusal", Edit(_DECIDE_DRAIN, " if each.guards_drains", "")),
    "drain-live-check": Mutant(
        6590,
        "drained-held drained-past-a-hold",
        Edit(
            _ADMITTER + "_confirm",
            "await self._live_check.confirm(pod, is_same, is_paced=False, reads_node=verdict is not None)",
            "pass",
        ),
    ),
    "hold-stops-a-drain": Mutant(
        6560, "drained-past-a-hold", Edit(_DECIDE_DRAIN, "override and not override.approves", "False")
    ),
    "hold-stops-a-taint": Mutant(
        6673, "held", Edit(_DECISION + "decide", "override and not override.approves", "False")
    ),
    "hold-stops-a-replacement": Mutant(
        6599, "replaced-past-a-hold", Swap("taintmanager.rules.replacement.check_override", _no_objection)
    ),
    "approve-expires": Mutant(6552, _APPROVED, Edit(_PARSE, "min(until, ", "min(math.inf if approves else until, ")),
    "hold-expires": Mutant(6522, _STARVED, Edit(_PARSE, "min(until, ", "min(until if approves else math.inf, ")),
    "approve-limit": Mutant(
        7092,
        _APPROVED,
        Swap(_LIMITS, {"Approve": 2 * _HOUR, "Hold": _WEEK}),
    ),
    "hold-limit": Mutant(6590, _STARVED, Swap(_LIMITS, {"Approve": _HOUR, "Hold": _WEEK + _HOUR})),
    "override-uid": Mutant(
        6733,
        "held early unapproved",
        Edit("taintmanager.snapshot:Snapshot._override_of", " or stored.pod_uid != pod.uid", ""),
    ),
    "override-live-check": Mutant(
        6605,
        "held",
        Edit("taintmanager.eviction.livecheck:LiveCheck._read", "if cache.override_informer.installed", "if False"),
    ),
    "approve-keeps-a-pause": Mutant(
        6777, "held drained-held", Edit(_DECISION + "approving", " and not (policy and policy.is_pause)", "")
    ),
    "approve-keeps-a-budget": Mutant(
        7233,
        "over-budget",
        Edit(
            "taintmanager.attempt:Attempt._evict",
            "self.verdict.respects_budgets",
            "self.verdict.respects_budgets and not self.verdict.override",
        ),
    ),
}

_TESTS = "drains/test_stories.py"
SCRIPTED_MUTANTS = {
    "withdraw-on-a-refusal": Scripted(
        _TESTS,
        "of_three_drains_that_meet_the_lowest_name_goes_at_once_and_the_others_withdraw",
        Edit(_ADMITTER + "_reserve", "if hold and reserved and not shared:", "if False:"),
    ),
    "drain-veto-binds-every-replica": Scripted(
        _TESTS,
        "no_replicas_failure_policy_passes_a_veto_until_the_hook_approves",
        Edit(_APPROVER + "_ask", "was_vetoed=veto is not None", "was_vetoed=False"),
    ),
}
