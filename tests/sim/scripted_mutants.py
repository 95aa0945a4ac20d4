"""The safeguards that no random story reaches, each with the test that must fail without it."""

from taintmanager import shards
from tests.sim.mutation import Edit, Scripted, Swap

_PACER = "nodelifecycle.pacer:Pacer."
_WATCH = "kubeloop.watch:Watch."


class _UncheckedTaint(shards.TaintRecord, frozen=True):
    since: float


class _UncheckedNode(shards.NodeRecord, frozen=True):
    taints: tuple[_UncheckedTaint, ...] = ()


class _UncheckedShard(shards.Shard, frozen=True):
    nodes: dict[str, _UncheckedNode]


SCRIPTED_MUTANTS = {
    # taint-manager.
    "secret-hosts": Scripted(
        "taintmanager/test_policies.py",
        "a_secret_is_used_only_for_a_host_that_it_names",
        Swap("taintmanager.reviewers.Reviewer._require_host", lambda *_: None),
    ),
    "unserved-version": Scripted(
        "taintmanager/test_lost_policies.py",
        "policies_whose_list_gives_404_under_a_living_definition_are_lost",
        Edit("taintmanager.policy.lost:find_lost", "(doubtful and is_served)", "doubtful"),
    ),
    "reviewed-labels": Scripted(
        "taintmanager/test_asking_again.py",
        "an_approval_is_for_the_labels_that_the_hook_saw",
        Edit("taintmanager.review:Reviews.ask", "reviewed.labels", "case.pod.labels"),
    ),
    "refused-watch-stops-no-write": Scripted(
        "taintmanager/test_evicting.py",
        "one_watch_that_keeps_failing_does_not_stop_evictions",
        Edit("kubeloop.watch:Watch._round", "if has_listed and", "if False and"),
    ),
    "optional-watch-stops-no-write": Scripted(
        "taintmanager/test_evicting.py",
        "one_watch_that_keeps_failing_does_not_stop_evictions",
        Edit("kubeloop.watch:Watch.__init__", "if guards_writes:", "if True:"),
    ),
    "deleted-node-is-reported": Scripted(
        "taintmanager/test_evicting.py",
        "the_log_says_that_a_pod_will_go_with_its_deleted_node",
        Edit("taintmanager.journal:Journal.note", "pod.node not in self._world.nodes.items", "False"),
    ),
    "out-of-sockets": Scripted(
        "hooks/test_client.py",
        "a_process_that_is_out_of_sockets_has_not_reached_the_hook",
        Swap("hooks.client._OUT_OF_SOCKETS", ()),
    ),
    "own-hung-calls": Scripted(
        "hooks/test_plugin.py",
        "retries_for_one_pod_hold_only_a_few_threads",
        Edit("hooks.plugin:PluginHook._call_on_thread", "raise NotReached", "raise HookError"),
    ),
    "start-timeout": Scripted(
        "hooks/test_plugin.py",
        "a_server_need_not_wait_for_the_timeout_to_say_that_a_call_never_began",
        Edit("hooks.plugin:PluginHook.review", "deadline.reschedule(0)", "pass"),
    ),
    "pruned-fields": Scripted(
        "sim/test_safeguards.py",
        "a_field_that_only_managed_fields_show_turns_the_policy_into_a_hold",
        Swap("taintmanager.policy.parsing._DEEPEST_FIELD", 0),
    ),
    "delete-webhook-consent": Scripted(
        "sim/test_safeguards.py",
        "a_busy_pod_stays_if_its_delete_webhook_refuses_the_dry_run",
        Edit("taintmanager.eviction:Evictions.attempt", "(has_budget or case.conflicts >= _CONFLICTS)", "has_budget"),
    ),
    "impossible-version": Scripted(
        "sim/test_safeguards.py",
        "the_eviction_that_only_tells_webhooks_deletes_nothing_when_the_budget_opens_meanwhile",
        Edit("taintmanager.eviction:Evictions._ask_budget", "deletion.NO_VERSION", "case.pod.version"),
    ),
    "eviction-preconditions": Scripted(
        "taintmanager/test_slow_admission.py",
        "a_pod_that_changes_faster_than_its_delete_webhook_answers_goes",
        Edit("taintmanager.deletion:remove", "pod, options,", "pod, {} if by_eviction else options,"),
    ),
    "retries-go-first": Scripted(
        "taintmanager/test_asking_again.py",
        "pods_that_alone_hang_a_hook_get_three_tries_each_and_do_not_wait_for_each_others_first",
        Edit("taintmanager.scheduler:Scheduler._wait_at", " or is_retrying", ""),
    ),
    "outage-expires": Scripted(
        "taintmanager/test_asking_again.py",
        "an_outage_of_long_ago_does_not_shorten_a_pods_three_tries",
        Swap("taintmanager.rescue._LONGEST_GAP_SECONDS", 1e9),
    ),
    "first-tries-are-evidence": Scripted(
        "taintmanager/test_asking_again.py",
        "pods_that_always_fail_do_not_make_a_healthy_hook_known_to_be_down",
        Edit("taintmanager.review:Reviews._call", " and case.hook_failures < rescue.TRIES", ""),
    ),
    "real-eviction-once-a-minute": Scripted(
        "taintmanager/test_slow_admission.py",
        "a_guest_whose_webhook_keeps_refusing_gets_a_real_eviction_once_a_minute",
        Swap("taintmanager.eviction._ANNOUNCE_SECONDS", 0),
    ),
    "conflicts-spare-the-budget": Scripted(
        "taintmanager/test_slow_admission.py",
        "an_eviction_that_meets_a_conflict_is_not_repeated_at_once_if_it_uses_up_a_budget",
        Edit("taintmanager.eviction:Evictions._write", "attempt.eviction_tries", "writer.TRIES"),
    ),
    "policy-record-first": Scripted(
        "taintmanager/test_lost_policies.py",
        "a_new_leader_evicts_nothing_until_it_has_read_which_policies_there_were",
        Edit("taintmanager.policy.store:PolicyStore.restore", " if dry_run else ", " if True else "),
    ),
    "gone-policy-holds": Scripted(
        "taintmanager/test_lost_policies.py",
        "a_lost_policy_holds_even_behind_a_stalled_watch",
        Edit("taintmanager.look:Look.confirm", "existing | gone", "world.policies.lost | existing"),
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
        Swap("taintmanager.shards.Shard", _UncheckedShard),
    ),
    "deep-stored-clocks": Scripted(
        "taintmanager/test_clock_store.py",
        "damaged_clocks_only_start_afresh",
        Edit("taintmanager.shards:_parse", ", RecursionError", ""),
    ),
    "refused-config-map": Scripted(
        "taintmanager/test_clock_store.py",
        "a_refused_config_map_neither_stops_nor_slows_the_others",
        Edit("taintmanager.store:ClockStore._write_stale", "continue", "break"),
    ),
    # Tries that never reach a hook.
    "plugin-threads": Scripted(
        "hooks/test_plugin.py",
        "hung_calls_are_bounded_and_the_plugin_recovers_when_they_return",
        Edit("hooks.workers:DaemonThreads.submit", "NotReached", "HookError"),
    ),
    "plugin-blocked-loop": Scripted(
        "hooks/test_plugin.py",
        "a_call_behind_a_blocked_loop_never_reached_the_plugin",
        Edit("hooks.plugin:PluginHook.review", "if not started.is_set():", "if False:"),
    ),
    "hook-too-busy": Scripted(
        "sim/test_safeguards.py",
        "the_status_429_means_that_the_hook_was_not_reached",
        Edit("hooks.wire:read_fields", "reply.status == 429", "False"),
    ),
    # Node rules.
    "shared-rule-brake": Scripted(
        "nodelifecycle/test_rule_brake.py",
        "two_rules_that_together_match_most_of_a_zone_taint_nothing_until_some_nodes_recover",
        Edit(
            _PACER + "_survey_rules",
            "census[zone], nodes,",
            "census[zone], [n for n in nodes if world.matches.due(n.name).keys() & world.matches.due(nodes[0].name)],",
        ),
    ),
    "rule-pace-after-restart": Scripted(
        "nodelifecycle/test_rule_brake.py",
        "more_rules_do_not_raise_the_zones_rate",
        Edit(_PACER + "_last_tainted_at", "{rule.taint.key for rule in self._world.settings.rules}", "()"),
    ),
    "excluded-zone-brake": Scripted(
        "nodelifecycle/test_rule_brake.py",
        "a_zone_of_excluded_nodes_counts_those_that_are_not_ready",
        Edit("nodelifecycle.zones:rule_verdict", "zone.excluded_not_ready + ", ""),
    ),
    "clear-after": Scripted(
        "nodelifecycle/test_clear_after.py",
        "the_taint_stays_until_the_condition_has_been_gone_that_long",
        Edit("nodelifecycle.taints:_rule_steps", " or as_in_rule in situation.clearing", ""),
    ),
    "clearing-is-unhealthy": Scripted(
        "nodelifecycle/test_clear_after.py",
        "a_node_that_keeps_its_taint_is_unhealthy_to_the_brake",
        Edit(_PACER + "_survey_rules", "world.matches.clearing(name, now)", "()"),
    ),
    "clear-after-restart": Scripted(
        "nodelifecycle/test_clear_after.py",
        "a_restart_waits_the_longest_time_of_the_taints_rules_again",
        Edit("nodelifecycle.rules:Matches.note_node", "(*before, *in_doubt)", "before"),
    ),
    "clear-after-stalled-watch": Scripted(
        "nodelifecycle/test_clear_after.py",
        "a_return_that_a_stalled_watch_hides_still_keeps_the_taint",
        Edit("nodelifecycle.world:World._may_have_skipped_versions", " or bool(was_read)", ""),
    ),
    "deep-rule-record": Scripted(
        "nodelifecycle/test_fuzz.py",
        "a_damaged_record_removes_only_a_taint_that_it_names_in_full",
        Edit("nodelifecycle.rules:recorded_taints", "RecursionError, ", ""),
    ),
    # Restores of etcd, and deeply nested objects.
    "restored-revision": Scripted(
        "kubeloop/test_restore.py",
        "a_revision_that_goes_back_is_noticed_though_no_object_did",
        Edit(_WATCH + "pages", "page.metadata.version < reached", "False"),
    ),
    "restored-object": Scripted(
        "kubeloop/test_restore.py",
        "every_replica_starts_afresh_once_and_the_settle_period_starts_again",
        Edit(_WATCH + "pages", "found != seen and found <= reached", "False"),
    ),
    "restore-check-after-break": Scripted(
        "kubeloop/test_restore.py",
        "every_replica_starts_afresh_once_and_the_settle_period_starts_again",
        Edit(_WATCH + "_round", "error.status == 0 or error.status >= 500", "False"),
    ),
    "writes-await-restore-check": Scripted(
        "kubeloop/test_restore.py",
        "a_rule_that_comes_due_during_a_restore_taints_nothing_on_what_was_known_before",
        Edit("kubeloop.api:Api.write", "in self.restore_checks", "in ()"),
    ),
    "restored-pod": Scripted(
        "kubeloop/test_restore.py",
        "a_restore_that_only_a_pod_shows_is_noticed",
        Edit("kubeloop.nodepods:NodePods._read", "found < seen", "False"),
    ),
    "pods-relisted-after-break": Scripted(
        "kubeloop/test_restore.py",
        "a_restore_that_only_a_pod_shows_is_noticed",
        Edit("kubeloop.nodepods:NodePods._connected", "self._list_all()", "pass"),
    ),
    "restored-lease": Scripted(
        "kubeloop/test_restore.py",
        "a_standby_whom_the_restored_lease_names_waits_for_the_leader_to_stop",
        Edit("kubeloop.election:Election._send", "answer.version < self._lease.version", "False"),
    ),
    "deep-objects": Scripted(
        "kubeloop/test_nesting.py",
        "a_parser_that_calls_msgspec_itself_reads_a_deep_object",
        Edit("kubeloop.nesting:at_any_depth", "except RecursionError:", "except ():"),
    ),
}
