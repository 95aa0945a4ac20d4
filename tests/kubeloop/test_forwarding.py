"""Moving the election from the namespace `home` to kube-system, and back. Any two leaders at once fail the test."""

import copy
import itertools

import pytest

from kubeloop.election import Timing
from kubeloop.errors import ApiError
from kubeloop.report import find_leader
from kubesandbox import objects
from tests.kubeloop.support import Scribe


@pytest.fixture(autouse=True)
def one_leader_at_most(sim):
    def check():
        leaders = [each for each in sim.replicas if each.is_leading and each.runtime.options.namespace == "home"]
        assert len(leaders) <= 1, [each.identity for each in leaders]
        sim.network.later(0.05, check)

    check()


@pytest.fixture
def old_release(monkeypatch):
    """Replicas without the flag then act as the releases before it did, which give no notice."""

    async def do_nothing(_):
        pass

    monkeypatch.setattr("kubeloop.election.give_notice", do_nothing)


def start(sim, identity, lease_namespace="kube-system", namespace="home", **options):
    replica = sim.start(
        "scribe", Scribe, identity=identity, namespace=namespace, lease_namespace=lease_namespace, **options
    )
    sim.advance(1)
    return replica


def kill_webhook(sim):
    """Every write in `home` fails until the result is called."""
    rules = [sim.inject(500, namespace="home", verb=verb) for verb in ("create", "update")]
    return lambda: [rule.end() for rule in rules]


def holders(sim):
    return {key: lease["spec"].get("holderIdentity") for key, lease in sim.server.objects["leases"].items()}


def give_notice_by_hand(sim):
    sim.patch("leases", "scribe", {"spec": {"leaseDurationSeconds": 15}}, "home")


def test_two_installations_have_a_lease_each_and_one_in_kube_system_keeps_its_name(sim):
    replicas = [start(sim, name, namespace=name) for name in ("home", "other", "kube-system")]
    assert all(replica.is_leading for replica in replicas)
    assert holders(sim) == {
        ("kube-system", "scribe.home"): "home",
        ("kube-system", "scribe.other"): "other",
        ("kube-system", "scribe"): "kube-system",
        ("home", "scribe"): "moved-to/kube-system/scribe.home",
        ("other", "scribe"): "moved-to/kube-system/scribe.other",
    }


@pytest.mark.parametrize(("ending", "seconds"), [("stop", 2.5), ("crash", 20)])
def test_an_upgrade_waits_for_the_old_leader_to_go(sim, old_release, ending, seconds):
    old, new = start(sim, "old", None), start(sim, "new")
    sim.advance(60)
    assert old.is_leading and new.controller.times_led == 0
    getattr(old, ending)()
    sim.until(lambda: new.is_leading, within=seconds)


@pytest.mark.parametrize(("ending", "seconds"), [("stop", 2.5), ("crash", 17.5)])
def test_under_the_webhook_the_leader_goes_on_and_a_standby_takes_over(sim, ending, seconds):
    leader, standby = start(sim, "leader"), start(sim, "standby")
    kill_webhook(sim)
    sim.advance(60)
    assert leader.is_leading and leader.controller.times_led == 1
    getattr(leader, ending)()
    sim.until(lambda: standby.is_leading, within=seconds)


def test_a_replica_that_starts_under_the_webhook_leads(sim):
    last = start(sim, "last")
    last.stop()
    sim.until(last.task.done, within=6.5)
    kill_webhook(sim)
    assert start(sim, "fresh").is_leading


def test_a_leader_with_a_standby_stops_without_touching_the_home_lease(sim):
    leader, _ = start(sim, "leader"), start(sim, "standby")
    before = sim.get("leases", "scribe", "home")
    leader.stop()
    sim.until(leader.task.done, within=3)
    assert sim.get("leases", "scribe", "home") == before


def test_an_old_standby_does_not_lead_when_the_webhook_returns(sim, old_release):
    new, old = start(sim, "new"), start(sim, "old", None)
    revive = kill_webhook(sim)
    sim.advance(700)
    revive()
    sim.advance(30)
    assert new.controller.times_led == 1 and old.controller.times_led == 0


@pytest.mark.parametrize("is_upgrade", [True, False])
def test_the_move_itself_waits_for_the_webhook(sim, old_release, is_upgrade):
    if is_upgrade:
        start(sim, "old", None)
    revive = kill_webhook(sim)
    new = start(sim, "new")
    sim.advance(60)
    assert new.controller.times_led == 0 and sim.logged("new: cannot take or renew the Lease")
    revive()
    sim.until(lambda: any(replica.is_leading for replica in sim.replicas), within=2.5)
    sim.advance(30)


def test_a_deleted_home_lease_is_forwarded_again(sim, old_release):
    new = start(sim, "new")
    sim.remove("leases", "scribe", "home")
    sim.advance(2.1)
    start(sim, "old", None)
    sim.advance(60)
    assert new.is_leading and new.controller.times_led == 1


@pytest.mark.parametrize("lease_namespace", [None, "kube-node-lease"])
@pytest.mark.parametrize("ending", ["stop", "crash", "lose its permissions"])
def test_another_value_of_the_flag_takes_over_by_itself_once_the_leader_has_gone(sim, lease_namespace, ending):
    first, second = start(sim, "first"), start(sim, "second", lease_namespace)
    sim.advance(60)
    assert first.is_leading and first.controller.times_led == 1
    if ending == "lose its permissions":
        sim.inject(403, namespace="kube-system")
    else:
        getattr(first, ending)()
    sim.until(lambda: second.is_leading, within=20)
    sim.advance(30)


def test_the_notice_outlasts_a_leader_with_a_longer_deadline(sim):
    slow, plain = start(sim, "slow", timing=Timing(60, 40, 2)), start(sim, "plain", None)
    slow.link.stall()
    assert sim.until(lambda: plain.is_leading) > 60


def test_a_rolling_update_to_an_old_release_needs_no_help(sim, old_release):
    first, second = start(sim, "first"), start(sim, "second")
    old = start(sim, "old", None)
    first.stop()
    sim.until(lambda: second.is_leading, within=2.5)
    second.stop()
    sim.until(lambda: old.is_leading, within=5.5)
    sim.advance(30)
    assert second.task.done() and holders(sim)["home", "scribe"] == "old"


@pytest.mark.parametrize(("namespace", "verb"), [("kube-system", "update"), ("home", "get")])
def test_a_standby_that_is_stopped_while_it_takes_over_still_offers_the_lease_back(sim, old_release, namespace, verb):
    first, second = start(sim, "first"), start(sim, "second")
    old = start(sim, "old", None)
    request = {"user": "second", "resource": "leases", "namespace": namespace, "verb": verb}
    before = len(sim.requests(**request))
    sim.inject(delay=0.3, **request)
    first.stop()
    sim.until(lambda: len(sim.requests(**request)) > before)
    sim.advance(0.28)
    second.stop()
    sim.until(lambda: old.is_leading, within=30)


@pytest.mark.parametrize("delayed", ["update", "get"])
def test_an_offer_that_lands_late_makes_no_second_leader(sim, old_release, delayed):
    last, old = start(sim, "last"), start(sim, "old", None)
    last.stop()
    sim.advance(0.1)
    sim.inject(delay=4, times=1, user="last", namespace="home", resource="leases", verb=delayed)
    sim.advance(3.5)
    fresh = start(sim, "fresh")
    assert fresh.is_leading
    fresh.link.stall()  # It goes on leading for 9 s, and cannot see what happens to the home Lease.
    sim.advance(9)
    assert not old.is_leading


def test_after_a_crash_an_old_release_needs_the_command_that_was_logged(sim, old_release):
    new, old = start(sim, "new"), start(sim, "old", None)
    new.crash()
    sim.advance(60)
    assert not old.is_leading
    assert sim.logged("kubectl -n home patch lease scribe --type=merge -p 'spec: {leaseDurationSeconds: 15}'")
    give_notice_by_hand(sim)
    sim.until(lambda: old.is_leading, within=17.5)


def test_a_leader_undoes_a_notice(sim, old_release):
    new, _ = start(sim, "new"), start(sim, "old", None)
    give_notice_by_hand(sim)
    sim.advance(60)
    assert new.is_leading and new.controller.times_led == 1


def test_a_leader_that_cannot_undo_a_notice_stops_before_it_runs_out(sim, old_release):
    _, old = start(sim, "new"), start(sim, "old", None)
    sim.inject(500, user="new", namespace="home", verb="update")
    give_notice_by_hand(sim)
    sim.until(lambda: old.is_leading, within=17.5)
    sim.advance(30)


def test_after_a_restore_to_before_the_move_it_moves_again(sim, old_release):
    old = start(sim, "old", None)
    backup = copy.deepcopy(sim.server.objects["leases"])
    old.stop()
    new, _ = start(sim, "new"), start(sim, "standby")
    sim.advance(10)
    sim.server.objects["leases"] = backup
    restored_at = sim.now
    sim.until(lambda: not new.is_leading, within=10)
    # Both Leases must expire, one after the other.
    assert sim.until(lambda: any(replica.is_leading for replica in sim.replicas), within=40) > restored_at + 15
    assert holders(sim)["home", "scribe"] == "moved-to/kube-system/scribe.home"


def test_commands_follow_the_lease_while_the_report_cannot_be_written(sim):
    first, second, api = start(sim, "first"), start(sim, "second"), sim.connect()
    kill_webhook(sim)
    first.crash()
    sim.advance(200)
    found = sim.run(find_leader(api, "scribe", None))
    assert (found.alive, found.identity, found.report.identity, found.namespace) == (True, "second", "first", "home")

    sim.remove("configmaps", "scribe-status", "home")
    found = sim.run(find_leader(api, "scribe", "home"))
    assert (found.alive, found.identity, found.report) == (True, "second", None)

    second.crash()
    sim.advance(17)
    assert sim.run(find_leader(api, "scribe", "home")) is None


def test_a_reader_without_rights_in_kube_system_goes_by_a_recent_report_and_does_not_guess_from_an_old_one(sim):
    start(sim, "first")
    api = sim.connect("reader")
    sim.inject(403, user="reader", namespace="kube-system")
    assert sim.run(find_leader(api, "scribe", "home")).alive

    kill_webhook(sim)
    sim.advance(100)
    with pytest.raises(ApiError, match="403"):
        sim.run(find_leader(api, "scribe", "home"))


def test_a_webhook_that_hangs_delays_neither_the_taint_nor_the_eviction(sim):
    for name in "abc":
        sim.kubelets.add(name)
        sim.add_pod(f"on-{name}", name, tolerations=[objects.toleration(objects.UNREACHABLE, 1)])
    sim.start_node_lifecycle(namespace="nodes", lease_namespace="kube-system")
    sim.start_taint_manager(namespace="home", lease_namespace="kube-system")
    sim.advance(100)
    for namespace, verb in itertools.product(("nodes", "home"), ("create", "update")):
        sim.inject(500, delay=30, namespace=namespace, verb=verb)
    sim.inject(500, delay=30, resource="events")
    sim.kubelets.fail("a")
    sim.advance(57)
    assert sim.surviving_pods() == {"on-b", "on-c"}
