"""taint-manager with one safeguard taken out."""

from taintmanager.checkpoint import configmaps
from tests.sim.mutation import Edit, Mutant, Scripted, Swap


class _UncheckedTaint(configmaps.TaintRecord, frozen=True):
    since: float


class _UncheckedNode(configmaps.NodeRecord, frozen=True):
    taints: tuple[_UncheckedTaint, ...] = ()


class _UncheckedCheckpoint(configmaps.Checkpoint, frozen=True):
    nodes: dict[str, _UncheckedNode]


async def _nothing_interrupted(*_):
    return {}


async def _no_wait(*_):
    return 0


_UNDUE = "not-due early"
_APPLY_POLICY = "taintmanager.rules.decision:apply_policy"
_HAS_THE_TAINT = property(lambda node: node.has_out_of_service_taint)
_NO_TURNS = Edit("taintmanager.review.groups:Turns.limiter", "Limiter(1,", "Limiter(9,")
_FIND_LOST = "taintmanager.policy.lost:find_lost"
_REVIEWER = "taintmanager.review.reviewer:Reviewer."
_EVICTOR = "taintmanager.eviction.evictor:Evictor."
_UNCONDITIONAL_MARK = Edit("taintmanager.rules.conditions:status_patch", '"metadata": metadata, ', "")
_UNCONDITIONAL_DELETE = Edit(
    "taintmanager.eviction.writes:delete", "pod, options,", "pod, options if by_eviction else {},"
)

MUTANTS = {
    "node-reread": Mutant(613, _UNDUE, Swap("taintmanager.eviction.livecheck._is_current", lambda cached, live: True)),
    "policy-reread": Mutant(
        309,
        "held early unapproved",
        Edit("taintmanager.eviction.livecheck:LiveCheck._live_policies", "informer.in_force != live", "False"),
    ),
    "mark-preconditions": Mutant(110, _UNDUE + " unapproved", _UNCONDITIONAL_MARK),
    "delete-preconditions": Mutant(528, _UNDUE + " unapproved", _UNCONDITIONAL_DELETE),
    # Either the cancelled review or the check at each write is enough to stop a late approval.
    "recheck-after-review": Mutant(
        1102,
        _UNDUE,
        Edit(_EVICTOR + "_may_go", " and eviction.is_due(None)", ""),
        Edit("taintmanager.reconciler:Reconciler._change_key", "state.task.cancel()", "pass"),
    ),
    "approval-expiry": Mutant(140, "unapproved", Swap("taintmanager.eviction.approval.APPROVAL_SECONDS", 1e9)),
    "hold-on-hook-failure": Mutant(
        4, "unapproved", Swap("taintmanager.rules.failures.may_go_unanswered", lambda **_: True)
    ),
    # A member that starts to leave voids the counts of reviews under way, which alone would also keep the quorum.
    "group-turns": Mutant(23, "quorum", _NO_TURNS),
    "taking-marks-back": Mutant(
        276,
        "mark-left",
        Edit("taintmanager.rules.conditions:status_patch", "and has_mark(pod)", "and False"),
    ),
    "retries": Mutant(
        96, "missed", Edit("taintmanager.state:PodState.note_requeue", "retry_at = now +", "retry_at = 1e9 +")
    ),
    "history-replay": Mutant(
        1195, "early", Swap("taintmanager.checkpoint.checkpointer.find_interrupted", _nothing_interrupted)
    ),
    "full-time-when-bound-late": Mutant(
        326, "early", Edit("taintmanager.rules.deadlines:deadlines", "max(since, bound_at)", "since")
    ),
    "node-uid": Mutant(
        12079,
        "early",
        Edit("taintmanager.rules.clocks:advance", "old.uid != node.uid", "False"),
        Edit("taintmanager.cache:Cache._node_changed", "self._set_clocks(old.name, None)", "pass"),
    ),
    "settle-period": Mutant(2546, "unsettled", Swap("taintmanager.rules.decision.Settling.holds", lambda *_: False)),
    "ready-node": Mutant(
        2798,
        _UNDUE,
        Edit("taintmanager.rules.decision:_check_deadlines", "(clocks.is_ready or is_settling)", "is_settling"),
    ),
    "kubelet-toleration": Mutant(
        72, "untolerated", Swap("taintmanager.tolerating.TolerationWriter.record", lambda *_: None)
    ),
    "toleration-of-no-time": Mutant(
        18, "wrong-toleration", Edit("taintmanager.rules.tolerations:placeholder", '"NoExecute", 0', '"NoExecute", 1')
    ),
    # The brake.
    "few-fast-nodes": Mutant(
        71, "too-fast", Edit("taintmanager.eviction.brake:fast_node_limit", "return ", "return 1 + ")
    ),
    "shared-pace": Mutant(
        71, "too-fast", Edit("taintmanager.eviction.brake:Brake.__init__", "(rate, ", "(1.3 * rate, ")
    ),
    "full-speed": Mutant(3545, "late", Swap("taintmanager.eviction.brake.Brake.allows_full_speed", lambda *_: False)),
    # Who counts in a group.
    "group-selector": Mutant(
        82, "quorum", Edit("taintmanager.review.groups:Group.has", " and selects(self.selector, pod.labels)", "")
    ),
    "several-group-labels": Mutant(
        46,
        "quorum",
        Edit("taintmanager.review.groups:group_of", "policy.group_by_labels", "policy.group_by_labels[:1]"),
    ),
    "member-node-ready": Mutant(
        226,
        "quorum",
        Edit("taintmanager.review.members:Members.count", " if node in ready_nodes}", "}"),
    ),
    "member-node-fails-in-review": Mutant(1126, "quorum", Edit(_EVICTOR + "_may_go", "approval.member_nodes", "set()")),
    # minReady, whenOutOfService, and fenced nodes that return.
    "min-ready": Mutant(
        8024, "min-ready", Edit("taintmanager.review.groups:quorum_hold", ">= min_ready", ">= min_ready - 1")
    ),
    "min-ready-under-evict": Mutant(8248, "min-ready", Edit(_APPLY_POLICY, " and not min_ready:", ":")),
    "min-ready-takes-turns": Mutant(8322, "min-ready", _NO_TURNS),
    "min-ready-of-a-lost-member": Mutant(8305, "late missed", Edit(_APPLY_POLICY, "0 if is_out_of_service else ", "")),
    "out-of-service-is-unknown": Mutant(
        8033, "held min-ready unapproved", Swap("taintmanager.objects.Node.is_out_of_service", _HAS_THE_TAINT)
    ),
    "node-returned": Mutant(8355, "not-due", Swap("taintmanager.objects.Node.has_returned", False)),
    # Policies that are lost, unreadable, or not meant for the pod.
    "lost-policies": Mutant(102, "held", Edit(_FIND_LOST, "for record in gone", "for record in ()")),
    "terminating-definition": Mutant(
        138, "held", Edit("taintmanager.policy.lost:read_definition", "metadata.deletion_timestamp is None", "True")
    ),
    "stored-policies": Mutant(300, "held", Swap("taintmanager.policy.store.PolicyStore.keep", _no_wait)),
    "definition-uid": Mutant(372, "held", Edit(_FIND_LOST, " and record.definition in (uid, _UNKNOWN)", "")),
    "deleted-policy-releases": Mutant(183, "late missed", Edit(_FIND_LOST, "is_alive and", "False and")),
    "unknown-fields": Mutant(
        51,
        "held",
        Edit("taintmanager.policy.parsing:parse_policy", "bytes(whole))", 'bytes(whole), extra="ignore")'),
    ),
    "own-replicas": Mutant(51, "late missed", Swap("taintmanager.rules.rescue.is_own_replica", lambda *_: False)),
    "mirror-pods": Mutant(33, "not-due", Swap("taintmanager.objects.Pod.is_mirror", False)),
    "others-conditions": Mutant(
        51,
        "foreign-condition",
        Swap("taintmanager.rules.conditions._sparing_others", lambda pod, wanted, namespace: wanted),
    ),
    # Volumes that are not local.
    "sockets": Mutant(
        33, "late missed", Edit("taintmanager.rules.volumes:holds_no_data", "return is_socket or", "return")
    ),
    "volatile-paths": Mutant(
        465,
        "late missed",
        Edit("taintmanager.rules.volumes:holds_no_data", "is_socket or _", "is_socket or False and _"),
    ),
    "read-only-mounts": Mutant(
        465, "late missed", Edit("taintmanager.review.volumes:_affinity", "volume.is_read_only or ", "")
    ),
    "zonal-disks": Mutant(213, "late missed", Swap("taintmanager.rules.volumes.NodeIndex._is_zonal", lambda *_: False)),
    # Hooks that fail.
    "unreached-try": Mutant(160, "unapproved", Edit(_REVIEWER + "ask", "not isinstance(error, NotReached)", "True")),
    "hook-known-down": Mutant(305, "late", Swap("taintmanager.rules.failures.Outage.is_certain", lambda *_: False)),
    "outage-length": Mutant(340, "unapproved", Swap("taintmanager.rules.failures._SHORTEST_OUTAGE_SECONDS", 0)),
    "outage-rounds": Mutant(
        412,
        "unapproved",
        Edit("taintmanager.rules.failures:Outage.after_failure", "began_at < self.round_ended_at", "False"),
    ),
    "outage-of-several-pods": Mutant(
        5722, "unapproved", Edit("taintmanager.rules.failures:Outage.is_certain", " and len(self.pods) >= TRIES", "")
    ),
    "answer-ends-outage": Mutant(
        376,
        "unapproved",
        Edit("taintmanager.review.clients:HookClient.note_answer", "self.outage = Outage(", "Outage("),
    ),
    "veto-outlasts-outage": Mutant(
        808,
        "unapproved",
        Edit("taintmanager.rules.failures:may_go_unanswered", "not was_vetoed", "(is_hook_down or not was_vetoed)"),
    ),
    # Busy pods and admission webhooks.
    "eviction-for-busy-pods": Mutant(85, "late missed", Swap("taintmanager.eviction.evictor._CONFLICTS", 10**9)),
    "repeat-after-conflict": Mutant(
        1993, "late missed", Edit("taintmanager.eviction.writes:retry_on_conflict", "not (tries := tries - 1)", "True")
    ),
    "labels-as-reviewed": Mutant(
        389, "unapproved", Edit(_EVICTOR + "_may_go", "eviction.pod().labels == approval.labels", "True")
    ),
    "slow-mark-stays": Mutant(140, "late missed", Edit(_EVICTOR + "_requeue_after", "resumes=True", "resumes=False")),
    "real-eviction-after-webhook": Mutant(
        105, "late missed", Edit(_EVICTOR + "_ask_budget", "if error.is_webhook_denial:", "if False:")
    ),
    "real-eviction-after-budget": Mutant(
        249, "late missed", Edit(_EVICTOR + "_ask_budget", "budgets.is_refusal(error)", "False")
    ),
    "dry-run-in-query": Mutant(
        15, "exception", Edit("taintmanager.eviction.writes:delete_dry_run", '{"dryRun": "All"}', "{}")
    ),
    # Asking again.
    "change-ends-veto": Mutant(515, "late missed", Swap("taintmanager.state.pod_digest", lambda pod: 0)),
    "pause-after-change": Mutant(83, "too-soon", Swap("taintmanager.state._LONGEST_CHANGE_PAUSE_SECONDS", 1)),
    "answer-outlasts-edit": Mutant(
        65,
        "too-soon late",
        Edit("taintmanager.state:PodState.decide", "taints, evict_after, group", "taints, verdict.policy, group"),
    ),
}

SCRIPTED_MUTANTS = {
    # Only one story in thousands reaches these two.
    "later-toleration-counts": Scripted(
        "taintmanager/test_tolerating.py",
        "a_toleration_that_a_person_appends_after_ours_still_saves_the_pod",
        Edit("taintmanager.rules.tolerations:allowance", "found = Allowance(0, t", "return Allowance(0, t"),
    ),
    "member-node-reread": Scripted(
        "taintmanager/test_groups.py",
        "a_member_on_a_node_that_is_not_ready_does_not_count",
        Edit("taintmanager.review.nodes:LiveNodes.ready_among", " and node.is_ready", ""),
    ),
    "cached-count-is-confirmed": Scripted(
        "taintmanager/test_group_cache.py",
        "an_approval_on_a_stale_count_evicts_nothing[unready-3]",
        Edit(_REVIEWER + "confirm", "counts.confirms(cached)", "True"),
    ),
    "watch-delivers-the-mark": Scripted(
        "taintmanager/test_group_cache.py",
        "an_approval_on_a_stale_count_evicts_nothing[unready-103]",
        Edit("taintmanager.review.groupcache:GroupCache.get", "if has_caught_up:", "if True:"),
    ),
    "listed-nodes-are-ready": Scripted(
        "taintmanager/test_group_cache.py",
        "an_approval_on_a_stale_count_evicts_nothing[node-103]",
        Edit("taintmanager.review.nodes:LiveNodes._list_ready", " and node.is_ready", ""),
    ),
    "events-during-a-group-list": Scripted(
        "taintmanager/test_group_cache.py",
        "a_change_during_the_list_is_not_lost",
        Edit("taintmanager.review.groupcache:GroupCache._follow", "pod in backlog:", "pod in ():"),
    ),
    "stale-approval-keeps-the-veto": Scripted(
        "taintmanager/test_group_cache.py",
        "an_approval_on_a_stale_count_does_not_lift_a_veto_for_the_failure_policy",
        Edit("taintmanager.state:PodState.note_answer", "self.hook_failures = 0  #", "self.veto = None  #"),
    ),
    "mark-must-be-a-change": Scripted(
        "taintmanager/test_group_cache.py",
        "a_mark_that_changes_nothing_proves_nothing_about_the_watch",
        Edit(_EVICTOR + "_mark", "return marked, is_changed", "return marked, True"),
    ),
    "toleration-uid": Scripted(
        "taintmanager/test_tolerating.py",
        "a_pod_that_takes_the_name_meanwhile_is_not_written_to",
        Edit(
            "taintmanager.eviction.writes:append_tolerations",
            '"test", "path": "/metadata/uid"',
            '"x", "path": "/metadata/uid"',
        ),
    ),
    "untaint-ends-review": Scripted(
        "taintmanager/test_asking_again.py",
        "untainting_the_node_ends_a_review_under_way_and_removes_the_conditions_at_once",
        Edit("taintmanager.reconciler:Reconciler._forget_if_untainted", "self._change_key(state, ", "state.set_key("),
    ),
    "secret-hosts": Scripted(
        "taintmanager/test_policies.py",
        "a_secret_is_used_only_for_a_host_that_it_names",
        Swap("taintmanager.review.clients.HookClient._require_host", lambda *_: None),
    ),
    "unserved-version": Scripted(
        "taintmanager/test_lost_policies.py",
        "policies_whose_list_gives_404_under_a_living_definition_are_lost",
        Edit("taintmanager.policy.lost:find_lost", "(doubtful and is_served)", "doubtful"),
    ),
    "reviewed-labels": Scripted(
        "taintmanager/test_asking_again.py",
        "an_approval_is_for_the_labels_that_the_hook_saw",
        Edit(
            "taintmanager.attempt:Attempt._judge",
            "from_hook(answer,",
            "from_hook(answer._replace(pod=self._state.pod),",
        ),
    ),
    "deleted-node-is-reported": Scripted(
        "taintmanager/test_evicting.py",
        "the_log_says_that_a_pod_will_go_with_its_deleted_node",
        Edit("taintmanager.telemetry.recorder:Recorder.record", "pod.node not in self._snapshot.nodes", "False"),
    ),
    "pruned-fields": Scripted(
        "sim/test_safeguards.py",
        "a_field_that_only_managed_fields_show_turns_the_policy_into_a_hold",
        Swap("taintmanager.policy.parsing._DEEPEST_FIELD", 0),
    ),
    "delete-webhook-consent": Scripted(
        "sim/test_safeguards.py",
        "a_busy_pod_stays_if_its_delete_webhook_refuses_the_dry_run",
        Edit(
            "taintmanager.eviction.evictor:Evictor.evict",
            "if eviction.by_eviction and",
            "if eviction.respects_budgets and",
        ),
    ),
    "impossible-version": Scripted(
        "sim/test_safeguards.py",
        "the_eviction_that_only_tells_webhooks_deletes_nothing_when_the_budget_opens_meanwhile",
        Edit("taintmanager.eviction.evictor:Evictor._ask_budget", "writes.NO_VERSION", "eviction.pod().version"),
    ),
    "eviction-preconditions": Scripted(
        "taintmanager/test_slow_admission.py",
        "a_pod_that_changes_faster_than_its_delete_webhook_answers_goes",
        Edit("taintmanager.eviction.writes:delete", "pod, options,", "pod, {} if by_eviction else options,"),
    ),
    "retries-go-first": Scripted(
        "taintmanager/test_asking_again.py",
        "pods_that_alone_hang_a_hook_get_three_tries_each_and_do_not_wait_for_each_others_first",
        Edit("taintmanager.reconciler:Reconciler._wait_at", " or is_retrying", ""),
    ),
    "outage-expires": Scripted(
        "taintmanager/test_asking_again.py",
        "an_outage_of_long_ago_does_not_shorten_a_pods_three_tries",
        Swap("taintmanager.rules.failures._LONGEST_GAP_SECONDS", 1e9),
    ),
    "first-tries-are-evidence": Scripted(
        "taintmanager/test_asking_again.py",
        "pods_that_always_fail_do_not_make_a_healthy_hook_known_to_be_down",
        Edit("taintmanager.review.reviewer:Reviewer.ask", " and failures < failure_rules.TRIES", ""),
    ),
    "real-eviction-once-a-minute": Scripted(
        "taintmanager/test_slow_admission.py",
        "a_guest_whose_webhook_keeps_refusing_gets_a_real_eviction_once_a_minute",
        Swap("taintmanager.eviction.evictor._ANNOUNCE_SECONDS", 0),
    ),
    "conflicts-spare-the-budget": Scripted(
        "taintmanager/test_slow_admission.py",
        "an_eviction_that_meets_a_conflict_is_not_repeated_at_once_if_it_uses_up_a_budget",
        Edit("taintmanager.eviction.evictor:Evictor._delete", "eviction.eviction_tries", "writes.TRIES"),
    ),
    "policy-record-first": Scripted(
        "taintmanager/test_lost_policies.py",
        "a_new_leader_evicts_nothing_until_it_has_read_which_policies_there_were",
        Edit("taintmanager.policy.store:PolicyStore.restore", " if dry_run else ", " if True else "),
    ),
    "gone-policy-holds": Scripted(
        "taintmanager/test_lost_policies.py",
        "a_lost_policy_holds_even_behind_a_stalled_watch",
        Edit("taintmanager.eviction.livecheck:LiveCheck._live_policies", "existing | gone", "informer.lost | existing"),
    ),
    "new-hook-discards-answer": Scripted(
        "taintmanager/test_asking_again.py",
        "an_edit_of_the_question_or_of_who_is_asked_asks_again_at_once",
        Swap("taintmanager.settings.HookSpec.identity", ()),
    ),
    "damaged-policy-record": Scripted(
        "taintmanager/test_lost_policies.py",
        "a_damaged_record_holds_every_pod_if_there_is_no_definition",
        Edit("taintmanager.policy.lost:from_text", "(_ANY_POLICY,)", "()"),
    ),
    "stored-time-range": Scripted(
        "taintmanager/test_clock_store.py",
        "damaged_clocks_only_start_afresh",
        Swap("taintmanager.checkpoint.configmaps.Checkpoint", _UncheckedCheckpoint),
    ),
    "deep-stored-clocks": Scripted(
        "taintmanager/test_clock_store.py",
        "damaged_clocks_only_start_afresh",
        Edit("taintmanager.checkpoint.configmaps:_parse", ", RecursionError", ""),
    ),
    "refused-config-map": Scripted(
        "taintmanager/test_clock_store.py",
        "a_refused_config_map_neither_stops_nor_slows_the_others",
        Edit("taintmanager.checkpoint.checkpointer:Checkpointer._write_stale", "continue", "break"),
    ),
}
