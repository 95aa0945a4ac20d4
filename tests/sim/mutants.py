"""The controllers with one safeguard taken out, to show that the simulation would notice."""

from tests.sim.mutation import Edit, Mutant, Swap


async def _nothing_interrupted(*_):
    return {}


async def _no_wait(*_):
    return 0


_UNDUE = "not-due early"
_FIND_LOST = "taintmanager.policy.lost:find_lost"
_REVIEWS = "taintmanager.review:Reviews."
_EVICTIONS = "taintmanager.eviction:Evictions."
_UNCONDITIONAL_MARK = Edit("taintmanager.conditions:status_patch", '"metadata": metadata, ', "")
_UNCONDITIONAL_DELETE = Edit("taintmanager.deletion:remove", "pod, options,", "pod, options if by_eviction else {},")

MUTANTS = {
    "node-reread": Mutant(253, _UNDUE, Swap("taintmanager.look._covers", lambda cached, fresh: True)),
    "policy-reread": Mutant(
        93,
        "held early unapproved",
        Edit("taintmanager.look:Look.confirm", "world.policies.in_force != fresh_policies", "False"),
    ),
    "mark-preconditions": Mutant(110, _UNDUE + " unapproved", _UNCONDITIONAL_MARK),
    "delete-preconditions": Mutant(690, _UNDUE + " unapproved", _UNCONDITIONAL_DELETE),
    # Either the cancelled review or the check at each write is enough to stop a late approval.
    "recheck-after-review": Mutant(
        328,
        _UNDUE,
        Edit(_EVICTIONS + "_stands", " and self._is_due(attempt)", ""),
        Edit("taintmanager.scheduler:Scheduler._step", "case.job.cancel()", "pass"),
    ),
    "approval-expiry": Mutant(86, "unapproved", Swap("taintmanager.eviction.APPROVAL_SECONDS", 1e9)),
    "hold-on-hook-failure": Mutant(4, "unapproved", Swap("taintmanager.rescue.may_go_unanswered", lambda **_: True)),
    # A member that starts to leave voids the counts of reviews under way, which alone would also keep the quorum.
    "group-turns": Mutant(
        5,
        "quorum",
        Edit("taintmanager.lines:Lines.for_group", "Gate(1,", "Gate(9,"),
    ),
    "taking-marks-back": Mutant(
        96,
        "mark-left",
        Edit("taintmanager.conditions:status_patch", "and has_mark(pod)", "and False"),
    ),
    "retries": Mutant(24, "missed", Edit("taintmanager.cases:Case.suffer", "retry_at = now +", "retry_at = 1e9 +")),
    "history-replay": Mutant(601, "early", Swap("taintmanager.store.find_interrupted", _nothing_interrupted)),
    "clock-calibration": Mutant(92, "early", Swap("kubeloop.clock.Clock.calibrate", lambda *_, **__: None)),
    "write-fence": Mutant(259, "not-leader", Edit("kubeloop.api:Api.write", "not self.may_write()", "False")),
    "full-time-when-bound-late": Mutant(
        92, "early", Edit("taintmanager.deadlines:deadlines", "max(since, bound_at)", "since")
    ),
    "node-uid": Mutant(
        7741,
        "early",
        Edit("taintmanager.clocks:advance", "old.uid != node.uid", "False"),
        Edit("taintmanager.world:World._node_changed", "self.set_clocks(old.name, None)", "pass"),
    ),
    "settle-period": Mutant(1106, "unsettled", Swap("taintmanager.decision.Settling.holds", lambda *_: False)),
    "ready-node": Mutant(
        620, _UNDUE, Edit("taintmanager.decision:_on_time", "(clocks.is_ready or is_settling)", "is_settling")
    ),
    "taint-patch-version": Mutant(
        171,
        "foreign-taint",
        Edit("nodelifecycle.taints:Edit.patch", '"resourceVersion": str(node.version)', ""),
    ),
    # Listing the Leases when their watch is quiet would alone also save a live node.
    "lease-reread": Mutant(
        63,
        "live-node",
        Swap("nodelifecycle.leases.Leases.read", _no_wait),
        Swap("nodelifecycle.leases.Leases.poll_if_stalled", lambda self: None),
    ),
    "blind-time": Mutant(
        603,
        "live-node",
        Swap("nodelifecycle.sight.Sight.observed", lambda self, now: now),
        Swap("nodelifecycle.sight.Sight.may_judge", lambda self, now: True),
    ),
    # The brake.
    "few-fast-nodes": Mutant(71, "too-fast", Edit("taintmanager.brake:fast_node_limit", "return ", "return 1 + ")),
    "shared-pace": Mutant(71, "too-fast", Edit("taintmanager.brake:Brake.__init__", "(rate, ", "(1.3 * rate, ")),
    "full-speed": Mutant(125, "late", Swap("taintmanager.brake.Brake.has_place_for", lambda *_: False)),
    # Who counts in a group.
    "group-selector": Mutant(
        28, "quorum", Edit("taintmanager.groups:Group.has", " and selects(self.selector, pod.labels)", "")
    ),
    "several-group-labels": Mutant(
        46, "quorum", Edit("taintmanager.groups:group_of", "policy.group_by_labels", "policy.group_by_labels[:1]")
    ),
    "member-node-ready": Mutant(
        10, "quorum", Edit("taintmanager.groups:read_counts", "sum(node in nodes for node in placed)", "len(placed)")
    ),
    "member-node-reread": Mutant(
        2692, "quorum", Edit("taintmanager.look:Look.is_node_ready", "node is not None and node.is_ready", "True")
    ),
    "member-node-fails-in-review": Mutant(226, "quorum", Edit(_EVICTIONS + "_stands", "approval.member_nodes", "()")),
    # Policies that are lost, unreadable, or not meant for the pod.
    "lost-policies": Mutant(84, "held", Edit(_FIND_LOST, "for record in gone", "for record in ()")),
    "terminating-definition": Mutant(
        138, "held", Edit("taintmanager.policy.lost:read_definition", "metadata.deletion_timestamp is None", "True")
    ),
    "stored-policies": Mutant(30, "held", Swap("taintmanager.policy.store.PolicyStore.keep", _no_wait)),
    "definition-uid": Mutant(66, "held", Edit(_FIND_LOST, " and record.definition in (uid, _UNKNOWN)", "")),
    "deleted-policy-releases": Mutant(3, "late missed", Edit(_FIND_LOST, "is_alive and", "False and")),
    "unknown-fields": Mutant(
        51,
        "held",
        Edit("taintmanager.policy.parsing:parse_policy", "bytes(whole))", 'bytes(whole), extra="ignore")'),
    ),
    "own-replicas": Mutant(15, "late missed", Swap("taintmanager.rescue.is_own_replica", lambda *_: False)),
    "mirror-pods": Mutant(33, "not-due", Swap("taintmanager.objects.Pod.is_mirror", False)),
    "others-conditions": Mutant(
        51, "foreign-condition", Swap("taintmanager.conditions._sparing_others", lambda pod, wanted, namespace: wanted)
    ),
    # Volumes that are not local.
    "sockets": Mutant(33, "late missed", Edit("taintmanager.volumes:_holds_no_data", "return is_socket or", "return")),
    "volatile-paths": Mutant(
        303, "late missed", Edit("taintmanager.volumes:_holds_no_data", "is_socket or _", "is_socket or False and _")
    ),
    "read-only-mounts": Mutant(465, "late missed", Edit("taintmanager.volumes:_tie", "volume.is_read_only or ", "")),
    "zonal-disks": Mutant(33, "late missed", Swap("taintmanager.volumes.NodeIndex._is_zonal", lambda *_: False)),
    # Hooks that fail.
    "unreached-try": Mutant(
        88, "unapproved", Edit(_REVIEWS + "_after_failure", "not isinstance(error, NotReached)", "True")
    ),
    "hook-known-down": Mutant(305, "late", Swap("taintmanager.rescue.Outage.is_certain", lambda *_: False)),
    "outage-length": Mutant(142, "unapproved", Swap("taintmanager.rescue._SHORTEST_OUTAGE_SECONDS", 0)),
    "outage-rounds": Mutant(
        88, "unapproved", Edit("taintmanager.rescue:Outage.after_failure", "began_at < self.round_ended_at", "False")
    ),
    "outage-of-several-pods": Mutant(
        3598, "unapproved", Edit("taintmanager.rescue:Outage.is_certain", " and len(self.pods) >= TRIES", "")
    ),
    "answer-ends-outage": Mutant(
        106, "unapproved", Edit(_REVIEWS + "_call", "reviewer.outage = rescue.Outage(", "rescue.Outage(")
    ),
    "veto-outlasts-outage": Mutant(
        790,
        "unapproved",
        Edit("taintmanager.rescue:may_go_unanswered", "not was_vetoed", "(is_hook_down or not was_vetoed)"),
    ),
    # Busy pods and admission webhooks.
    "eviction-for-busy-pods": Mutant(31, "late missed", Swap("taintmanager.eviction._CONFLICTS", 10**9)),
    "repeat-after-conflict": Mutant(
        355, "late missed", Edit("taintmanager.writer:retry_on_conflict", "not (tries := tries - 1)", "True")
    ),
    "labels-as-reviewed": Mutant(
        29, "unapproved", Edit(_EVICTIONS + "_stands", "attempt.case.pod.labels == approval.labels", "True")
    ),
    "slow-mark-stays": Mutant(86, "late missed", Edit(_EVICTIONS + "_setback", "resumes=True", "resumes=False")),
    "real-eviction-after-webhook": Mutant(
        105, "late missed", Edit(_EVICTIONS + "_ask_budget", "if error.is_webhook_denial:", "if False:")
    ),
    "real-eviction-after-budget": Mutant(
        249, "late missed", Edit(_EVICTIONS + "_ask_budget", "budgets.is_refusal(error)", "False")
    ),
    "dry-run-in-query": Mutant(15, "exception", Edit("taintmanager.deletion:dry_run", '{"dryRun": "All"}', "{}")),
    # Asking again.
    "change-ends-veto": Mutant(479, "late missed", Swap("taintmanager.cases.pod_digest", lambda pod: 0)),
    "pause-after-change": Mutant(299, "too-soon", Swap("taintmanager.cases._LONGEST_CHANGE_PAUSE_SECONDS", 1)),
    "answer-outlasts-edit": Mutant(
        137,
        "too-soon late",
        Edit("taintmanager.cases:Case.assess", "taints, evict_after, group", "taints, verdict.policy, group"),
    ),
    "newer-is-no-restore": Mutant(0, "exception", Edit("kubeloop.watch:Watch.pages", " and found <= reached", "")),
}
