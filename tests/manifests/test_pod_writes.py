"""The admission policy that bounds taint-manager's `patch` on pods."""

from contextlib import closing

import pytest

from kubesandbox import objects
from kubesandbox.api import ApiError
from kubesandbox.waiting import wait_for
from taintmanager.rules.conditions import DRAIN_VETOED, RESERVED
from tests.manifests.support import NAMESPACE, account, api_as, apply, may, overlay

AGREED = objects.toleration("example.com/maintenance", 0, value="true")
NO_VALUE = {key: value for key, value in AGREED.items() if key != "value"} | {"key": "example.com/other"}
OWN = [objects.toleration("example.com/a", 60), objects.toleration("example.com/b", 30)]


def put(path, value):
    return {"op": "add", "path": path, "value": value}


def remove(path):
    return {"op": "remove", "path": path}


def append(toleration, *, without=None):
    return put("/spec/tolerations/-", {key: value for key, value in toleration.items() if key != without})


RELABEL = put("/metadata/labels/app", "other")
METADATA = {
    "a changed label": RELABEL,
    "a new label": put("/metadata/labels/new", "x"),
    "no labels": remove("/metadata/labels"),
    "an annotation": put("/metadata/annotations", {"new": "x"}),
    "a finalizer": put("/metadata/finalizers", ["example.com/stuck"]),
    "a generated name": put("/metadata/generateName", "x-"),
}
REFUSED = METADATA | {
    "no owner": remove("/metadata/ownerReferences"),
    "another owner": put("/metadata/ownerReferences/0/name", "other"),
    "an image": put("/spec/containers/0/image", "example.invalid/other"),
    "a deadline": put("/spec/activeDeadlineSeconds", 1),
    "a shorter toleration": put("/spec/tolerations/0/tolerationSeconds", 0),
    "an endless toleration": remove("/spec/tolerations/0/tolerationSeconds"),
    "another order": {"op": "move", "from": "/spec/tolerations/1", "path": "/spec/tolerations/0"},
    "ours in front": put("/spec/tolerations/0", NO_VALUE),
    "a copy of the pod's own": append(OWN[0]),
    "for ever": append(NO_VALUE, without="tolerationSeconds"),
    "for a while": append(NO_VALUE | {"tolerationSeconds": 1}),
    "for less than no time": append(NO_VALUE | {"tolerationSeconds": -1}),
    "any value": append(NO_VALUE | {"operator": "Exists"}),
    "any key": append(NO_VALUE | {"operator": "Exists"}, without="key"),
    "another effect": append(NO_VALUE | {"effect": "NoSchedule"}, without="tolerationSeconds"),
}


def is_refused(api, patch, subresource=""):
    """By our policy. Any other error is raised. Nothing is stored."""
    path = api.resource("pods").path("default", "db", subresource)
    try:
        api.request(
            "PATCH", path, patch, params={"dryRun": "All"}, headers={"Content-Type": "application/json-patch+json"}
        )
    except ApiError as error:
        if "denied request: taint-manager may" not in str(error):
            raise
        return True
    return False


def install(cluster, folder, namespace, name):
    apply(cluster, folder)
    cluster.add_pod("db", "a", labels={"app": "db"}, owner=objects.owner("StatefulSet", "db"), tolerations=OWN)
    ours = api_as(cluster, account(name, namespace))
    wait_for(lambda: is_refused(ours, [RELABEL]), "the admission policy to be in force")
    return ours


def test_the_account_can_append_the_agreed_tolerations_and_change_nothing_else(cluster):
    ours = install(cluster, "manifests", NAMESPACE, "taint-manager")
    before = cluster.pod("db")["spec"]["tolerations"]

    with closing(ours.http):
        assert [what for what, change in REFUSED.items() if not is_refused(ours, [change])] == []
        assert [what for what, change in REFUSED.items() if not is_refused(ours, [change, append(AGREED)])] == []
        assert [what for what, change in METADATA.items() if not is_refused(ours, [change], "status")] == []

        ours.patch("pods", "db", [append(AGREED), append(NO_VALUE)], kind="json")
        mark = {"status": {"conditions": [objects.condition("DisruptionTarget", "True")]}}
        ours.patch("pods", "db", mark, subresource="status", kind="strategic")
        for type_ in (RESERVED, DRAIN_VETOED):
            for change in (objects.condition(type_, "True"), {"type": type_, "$patch": "delete"}):
                metadata = {key: cluster.pod("db")["metadata"][key] for key in ("uid", "resourceVersion")}
                patch = {"metadata": metadata, "status": {"conditions": [change]}}
                written = ours.patch("pods", "db", patch, subresource="status", kind="strategic")
                assert objects.status_of(written, type_) == change.get("status")

    assert cluster.pod("db")["spec"]["tolerations"] == [*before, AGREED, NO_VALUE]
    assert objects.status_of(cluster.pod("db"), "DisruptionTarget") == "True"
    # The API server has no objection of its own to any of these, and the policy binds nobody else.
    assert [what for what, change in REFUSED.items() if is_refused(cluster.api, [change])] == []
    relabelled = cluster.api.patch("pods", "db", [RELABEL], subresource="status", kind="json")
    assert relabelled["metadata"]["labels"] == {"app": "other"}


@pytest.mark.parametrize(
    ("setting", "namespace", "name"),
    [
        pytest.param("namespace: ops", "ops", "taint-manager", id="moved"),
        pytest.param("namePrefix: my-\nnameSuffix: -b", NAMESPACE, "my-taint-manager-b", id="renamed"),
    ],
)
def test_the_policy_follows_the_account_and_spares_others_with_a_like_name(cluster, tmp_path, setting, namespace, name):
    ours = install(cluster, overlay(tmp_path, f"resources: [../../manifests]\n{setting}"), namespace, name)

    with closing(ours.http):
        assert not is_refused(ours, [append(AGREED)])
    cluster.kubectl("create", "serviceaccount", "taint-manager-deployer")
    deployer = account("taint-manager-deployer", "default")
    cluster.kubectl("create", "clusterrolebinding", "deployer", "--clusterrole=cluster-admin", f"--user={deployer}")
    wait_for(lambda: may(cluster, deployer, "patch", "pods"), "the role to be in force")
    with (other := api_as(cluster, deployer)).http:
        assert not is_refused(other, [RELABEL])
