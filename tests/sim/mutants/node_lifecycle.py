"""node-lifecycle with one safeguard taken out."""

from tests.sim.mutation import Edit, Mutant, Scripted, Swap

_PACER = "nodelifecycle.pacer:Pacer."


async def _no_wait(*_):
    return 0


MUTANTS = {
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
}

SCRIPTED_MUTANTS = {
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
}
