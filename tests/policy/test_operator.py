"""The status operator alone, on a real API server, with statuses that the test makes up."""

import asyncio
import threading
from dataclasses import replace

import pytest

from kubeloop.credentials import load_credentials
from kubesandbox.waiting import wait_for
from taintmanager.policy.operator import keep_status
from taintmanager.policy.status import PolicyStatus
from tests.policy.support import install, policy, status, wait_status

CALM = PolicyStatus(generation=1, problem="", has_hook=False, hook_healthy=None, hook_error="", held=0, evicted=0)


class Leader:
    """Runs `keep_status` on a loop in another thread, as the user `operator`."""

    def __init__(self, cluster, statuses, *, leading=True, groups=("system:masters",)):
        self.statuses, self.leading, self.asked = statuses, leading, 0
        self.credentials = asyncio.run(load_credentials(str(cluster.kubeconfig_for("operator", groups=groups)), None))
        self._loop = asyncio.new_event_loop()
        self._task = self._loop.create_task(keep_status(lambda: self.credentials, lambda: self.statuses, self._leads))
        self._thread = threading.Thread(target=self._loop.run_until_complete, args=(asyncio.wait([self._task]),))
        self._thread.start()

    def _leads(self):
        self.asked += 1
        return self.leading

    def end(self):
        if not self._loop.is_closed():
            assert not self._task.done()
            self._loop.call_soon_threadsafe(self._task.cancel)
            self._thread.join()
            self._loop.close()
            wait_for(lambda: all(each.name != "policy-status" for each in threading.enumerate()), "kopf to stop")


@pytest.fixture
def lead(cluster):
    leaders = []

    def begin(statuses, **options):
        leaders.append(Leader(cluster, statuses, **options))
        return leaders[-1]

    yield begin
    for leader in leaders:
        leader.end()


def uid(created):
    return created["metadata"]["uid"]


def writes(cluster):
    return [(each.resource, each.subresource, each.code) for each in cluster.audit(user="operator") if each.is_write]


def test_status_is_written_once_for_each_change_and_only_by_a_leader_and_counts_add_up_across_terms(cluster, lead):
    [db] = install(cluster, policy("db"))
    first = lead({uid(db): replace(CALM, has_hook=True, held=2, evicted=3)}, leading=False)
    wait_for(lambda: first.asked > 2, "the operator to want to write")
    assert status(cluster, "db") == {}

    first.leading = True
    before = wait_status(cluster, "db", observedGeneration=1, Ready="True", HookHealthy="Unknown", evictedPods=3)
    cluster.api.patch("evictionpolicies", "db", {"spec": {"priority": 7}})
    failing = replace(CALM, generation=2, has_hook=True, hook_healthy=False, hook_error="500\x1b[2J", held=1, evicted=4)
    first.statuses = {uid(db): failing}
    after = wait_status(cluster, "db", observedGeneration=2, HookHealthy="False", heldPods=1, evictedPods=4)
    ready, hook = after["status"]["conditions"]
    assert ready["lastTransitionTime"] == before["status"]["conditions"][0]["lastTransitionTime"]
    assert hook["message"] == r"500\x1b[2J"
    assert cluster.kubectl("get", "evictionpolicies").split()[:-1] == [
        *("NAME", "PRIORITY", "ACTION", "READY", "HOOK", "HELD", "EVICTED", "AGE"),
        *("db", "7", "Review", "True", "Failing", "1", "4"),
    ]
    first.end()

    second = lead({uid(db): replace(CALM, generation=2, problem="no such Secret", evicted=1)})
    last = wait_status(cluster, "db", Ready="False", evictedPods=5)
    second.end()
    assert [each["message"] for each in last["status"]["conditions"]] == ["no such Secret"]
    assert not {"finalizers", "annotations"} & last["metadata"].keys()
    assert writes(cluster) == [("evictionpolicies", "status", 200)] * 3
    assert {each.resource for each in cluster.audit(user="operator")} == {"evictionpolicies"}


def test_the_operator_outlasts_a_refusal_and_the_loss_of_the_definition_and_takes_up_a_new_token(cluster, lead, caplog):
    [db] = install(cluster, policy("db"))
    leader = lead({uid(db): replace(CALM, evicted=1)}, groups=())
    wait_for(lambda: any("403" in str(vars(each).get("fields")) for each in caplog.records), "a warning")

    leader.credentials = replace(leader.credentials, authorization=f"Bearer {cluster.token_for('operator')}")
    wait_status(cluster, "db", evictedPods=1)

    cluster.kubectl("delete", "crd", "evictionpolicies.taintmanager.dev")
    [again] = install(cluster, policy("db"))
    leader.statuses = {uid(again): replace(CALM, held=9)}
    wait_status(cluster, "db", heldPods=9, evictedPods=0)
