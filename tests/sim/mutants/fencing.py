"""Fencing with one safeguard taken out. Each name starts with the number of its rule in docs/fencing.md."""

from tests.sim.mutation import Edit, Mutant, Scripted, Swap

_RULES = "nodelifecycle.fencing.rules"
_PODS = "nodelifecycle.fencing.pods"
_POWER_OFFS = "nodelifecycle.fencing.power_off:PowerOffs."
_TAINTS = "nodelifecycle.taints.out_of_service:"
_PLAN = "nodelifecycle.taints.plan:"


def _no_objection(*_):
    return None


async def _no_read(*_):
    return None


MUTANTS = {
    "1-only-off-is-evidence": Mutant(8065, "no-evidence", Edit(f"{_RULES}:is_evidence", "== OFF", "!= ON")),
    "2-tested-witness": Mutant(8010, "untested-witness", Swap(f"{_RULES}.check_witness", _no_objection)),
    "2-refuted-witness": Mutant(
        8017,
        "false-witness no-alert",
        Edit("nodelifecycle.fencing.witness:Witness._judge", "self._forget(node.uid)", "pass"),
    ),
    "3-ask-early": Mutant(
        8120,
        "late-fence",
        Edit("nodelifecycle.fencing.observer:Observer.__init__", ".silence_seconds", ".silence_seconds * 2.7"),
    ),
    "3-lease-reread": Mutant(
        9233, "heartbeat-since live-node", Swap("nodelifecycle.fencing.observer.Observer.read_heartbeat", _no_read)
    ),
    "3-taints-in-one-write": Mutant(
        8011,
        "taints-apart",
        Edit("nodelifecycle.fencing.edits:fence", "if all(taint.key != UNREACHABLE for taint in health)", "if False"),
    ),
    "3-taints-stay-together": Mutant(
        8424, "taints-apart", Edit(_PLAN + "_no_execute_steps", " and not is_fenced):", "):")
    ),
    "4-storm-waits": Mutant(8032, "hurried-in-storm", Swap(f"{_RULES}.check_storm", _no_objection)),
    "4-no-off-in-a-storm": Mutant(
        8205, "off-in-storm", Edit(f"{_RULES}:check_power_off", "facts.census.is_storm", "False")
    ),
    "5-kept-pod": Mutant(8072, "killed-pod", Swap(f"{_PODS}.keeps_machine_on", lambda pod: False)),
    "5-waiting-pod": Mutant(
        8774, "needless-off", Edit(f"{_PODS}:check_pods", "not any(map(waits_for_fence, pods))", "False")
    ),
    "5-control-plane": Mutant(
        8114, "exempt-machine", Edit(f"{_RULES}:check_machine", "node.is_control_plane", "False")
    ),
    "5-leaders-node": Mutant(8219, "exempt-machine", Edit(f"{_RULES}:check_machine", "facts.leaders_node", "None")),
    "5-one-at-a-time": Mutant(
        9185, "two-machines others-unheard", Swap(f"{_RULES}.check_one_at_a_time", _no_objection)
    ),
    "6-others-heartbeat": Mutant(
        8444, "others-unheard", Swap("nodelifecycle.fencing.power_off.PowerOffs._unchecked", _no_objection)
    ),
    "6-stop": Mutant(8521, "no-stop", Edit(_POWER_OFFS + "_stop", "with_stop(state, stop)", "state")),
    "7-say-it-first": Mutant(
        8042,
        "unannounced",
        Edit(_POWER_OFFS + "_send", "await self._tainter.write(", "(lambda *_: None)("),
        Swap("nodelifecycle.fencing.power_off._is_announced", lambda *_: True),
        Swap("nodelifecycle.fencing.power_off.PowerOffs._announce_again", _no_read),
    ),
    "7-taint-outlasts-the-off": Mutant(
        8086, "off-may-land", Edit(_PLAN + "_take_back_steps", "not situation.may_be_turned_off", "True")
    ),
    "8-operators-taint": Mutant(
        8033,
        "operators-taint",
        Edit(_TAINTS + "our_out_of_service", " and each.time_added", ""),
        Edit(
            _TAINTS + "fencing_taint",
            'taint.key == FENCING and taint.effect == "NoSchedule"',
            "taint.key in FENCING_KEYS",
        ),
    ),
    "8-take-back": Mutant(8004, "fence-left", Edit(_PLAN + "plan", "steps += _take_back_steps(node, situation)", "")),
    "8-never-off": Mutant(
        8031, "no-stop while-stopped", Swap("nodelifecycle.fencing.fencing.was_never_off", _no_objection)
    ),
    "9-stop": Mutant(8486, "while-stopped", Edit(f"{_RULES}:check_stop", "facts.is_stopped", "False")),
    "9-stop-waits-in-the-taint": Mutant(
        8178, "no-stop while-stopped", Edit(_PLAN + "_take_back_steps", "situation.has_unstored_stop", "False")
    ),
    "9-stop-is-stored": Mutant(
        8031,
        "no-stop",
        Edit("nodelifecycle.fencing.store:_write", "encode(state)", "encode(replace(state, stop=None))"),
    ),
}

_FENCING, _POWER_OFF = "nodelifecycle/test_fencing.py", "nodelifecycle/test_power_off.py"
SCRIPTED_MUTANTS = {
    "3-late-answer": Scripted(
        _FENCING,
        "an_off_that_arrives_after_a_heartbeat_is_void_even_if_the_node_is_silent_again",
        Swap(f"{_RULES}.is_still_silent", lambda *_, **__: True),
    ),
    "3-blind": Scripted(
        _FENCING, "nothing_is_fenced_while_blind", Edit(f"{_RULES}:check_sight", "facts.is_blind", "False")
    ),
    "3-every-zone-down": Scripted(
        _FENCING,
        "while_every_zone_is_down_nothing_more_is_fenced_and_a_fenced_node_keeps_its_taints",
        Edit(f"{_RULES}:check_sight", "facts.census.all_zones_down", "False"),
    ),
    "5-pods-reread": Scripted(
        _POWER_OFF,
        "a_pod_that_is_bound_just_before_the_taint_keeps_the_machine_on",
        Edit(_POWER_OFFS + "_send", "await self._check_pods(node, {})", "None"),
    ),
    "7-lease-reread": Scripted(
        "sim/test_safeguards.py",
        "a_heartbeat_that_only_the_live_read_shows_calls_an_off_off",
        Edit(_POWER_OFFS + "_send", "await observer.read_heartbeat(node.name)", "pass"),
    ),
}
