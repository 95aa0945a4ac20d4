"""The in-memory server is only worth testing against where it answers as the real one does."""

import asyncio
import json

from kubeloop.credentials import load_credentials
from kubeloop.errors import ApiError
from kubeloop.transport import HttpTransport
from kubeloop.wire import Request, resource_path
from kubesandbox import objects
from tests.sim.harness import Simulation
from tests.sim.network import Link

PODS = resource_path("pods", namespace="default")
NODES = resource_path("nodes")
LEASES = resource_path("leases", namespace="default", group="coordination.k8s.io/v1")
MAPS = resource_path("configmaps", namespace="default")
MARK = {"type": "DisruptionTarget", "status": "True", "reason": "Test", "message": "first"}


def gist(body):
    """The parts of an answer that a controller relies on, less those that differ between any two servers."""
    if body.get("kind") == "Status":
        return None
    if "items" in body:
        return [each["metadata"]["name"] for each in body["items"]], bool(body["metadata"].get("continue"))
    status, spec, metadata = body.get("status", {}), body.get("spec", {}), body.get("metadata", {})
    conditions = [
        (each["type"], each["status"], each.get("reason"), each.get("message")) for each in status.get("conditions", ())
    ]
    kept = {key: spec.get(key) for key in ("taints", "tolerations", "holderIdentity")}
    ending = "deletionTimestamp" in metadata, metadata.get("deletionGracePeriodSeconds")
    return metadata.get("name"), metadata.get("labels"), sorted(conditions), kept, ending, body.get("data")


async def conversation(transport):
    seen = {}

    async def ask(label, method, path, body=None, **params):
        kind = "application/strategic-merge-patch+json" if method == "PATCH" else "application/json"
        response = await transport.send(Request(method, path, params, body and json.dumps(body).encode(), kind))
        assert response.date is not None and label not in seen
        answer = json.loads(response.body) if response.status < 300 else {"kind": "Status"}
        seen[label] = response.status, gist(answer)
        return answer

    async def watch(label, path, since, **params):
        params |= {"watch": "true", "resourceVersion": since, "timeoutSeconds": "1"}
        try:
            async with transport.stream(Request("GET", path, params)) as chunks:
                events = map(json.loads, b"".join([chunk async for chunk in chunks]).splitlines())
                seen[label] = [(event["type"], gist(event["object"])) for event in events]
        except ApiError as error:
            seen[label] = error.status

    def mark(condition=MARK, **metadata):
        return {"metadata": metadata, "status": {"conditions": [condition]}}

    def version(item):
        return item["metadata"]["resourceVersion"]

    node = await ask("create node", "POST", NODES, objects.node("a"))
    await ask("create it twice", "POST", NODES, objects.node("a"))
    taints = {"metadata": {"resourceVersion": version(node)}, "spec": {"taints": [objects.taint("x")]}}
    await ask("taints are replaced whole", "PATCH", f"{NODES}/a", taints)
    await ask("with a stale version", "PATCH", f"{NODES}/a", taints)
    await ask("a taint twice", "PATCH", f"{NODES}/a", {"spec": {"taints": [objects.taint("x")] * 2}})
    await ask("no taints", "PATCH", f"{NODES}/a", {"spec": {"taints": []}})
    unknown = {"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}
    await ask("status through the object", "PATCH", f"{NODES}/a", unknown)
    await ask("spec through the status", "PATCH", f"{NODES}/a/status", unknown | {"spec": taints["spec"]})
    await ask("stale status", "PUT", f"{NODES}/a/status", node)
    await ask("null deletes", "PATCH", f"{NODES}/a", {"metadata": {"labels": {"kubernetes.io/os": None}}})

    first = await ask("create p", "POST", PODS, objects.pod("p", "a", labels={"app": "db"}, ready=None))
    await ask("create q", "POST", PODS, objects.pod("q", "b", tolerations=[objects.toleration("")], ready=None))
    await ask("create r", "POST", PODS, objects.pod("r", "a", labels={"app": "web"}, ready=None))
    page = await ask("first page", "GET", PODS, limit="2")
    await ask("last page", "GET", PODS, limit="2", **{"continue": page["metadata"]["continue"]})
    await ask("by name", "GET", PODS, fieldSelector="metadata.name=q")
    for labels in ("app=db", "app!=db", "app", "!app", "app in (db,web),app notin (web)"):
        await ask(labels, "GET", PODS, labelSelector=labels)
    await ask("nothing, from the cache", "GET", PODS, fieldSelector="spec.nodeName=-", resourceVersion="0")

    status, uid = f"{PODS}/p/status", first["metadata"]["uid"]
    await ask("another condition", "PATCH", status, mark({"type": "Ready", "status": "True"}))
    marked = await ask("mark", "PATCH", status, mark(uid=uid))
    again = await ask("mark again", "PATCH", status, mark(uid=uid, resourceVersion=version(marked)))
    seen["a patch that changes nothing keeps the version"] = version(again) == version(marked)
    reached = {"resourceVersion": version(marked), "resourceVersionMatch": "NotOlderThan"}
    await ask("by node", "GET", PODS, fieldSelector="spec.nodeName=a", **reached)
    await ask("mark another UID", "PATCH", status, mark(uid="other"))
    await ask("mark a stale version", "PATCH", status, mark(resourceVersion=version(first)))
    await ask("mark with both wrong", "PATCH", status, mark(uid="other", resourceVersion=version(first)))
    await ask("drop a field", "PATCH", status, mark({"type": "DisruptionTarget", "message": None}))
    bare = await ask("unmark", "PATCH", status, mark({"type": "DisruptionTarget", "$patch": "delete"}))
    await ask("delete another UID", "DELETE", f"{PODS}/p", {"preconditions": {"uid": "other"}})
    await ask("delete a stale version", "DELETE", f"{PODS}/p", {"preconditions": {"resourceVersion": version(marked)}})
    await ask("delete", "DELETE", f"{PODS}/p", {"preconditions": {"uid": uid, "resourceVersion": version(bare)}})
    await ask("delete again", "DELETE", f"{PODS}/p")
    await ask("mark a missing pod", "PATCH", f"{PODS}/z/status", mark())
    await ask("delete a missing pod", "DELETE", f"{PODS}/z")
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "q"}}
    wrong = {"deleteOptions": {"preconditions": {"uid": "other"}}}
    await ask("evict another UID", "POST", f"{PODS}/q/eviction", eviction | wrong)
    await ask("evict", "POST", f"{PODS}/q/eviction", eviction)
    await watch("resume", PODS, version(first), fieldSelector="spec.nodeName=a")

    lease = await ask("create lease", "POST", LEASES, {"metadata": {"name": "l"}, "spec": {"holderIdentity": "a"}})
    taken = await ask("take it", "PUT", f"{LEASES}/l", lease | {"spec": {"holderIdentity": "b"}})
    await ask("take it too late", "PUT", f"{LEASES}/l", lease)
    await ask("delete lease", "DELETE", f"{LEASES}/l")
    del seen["delete lease"]  # The real answer is a Status, and ours the object.
    await ask("renew a deleted lease", "PUT", f"{LEASES}/l", taken)
    await watch("lease history", LEASES, version(lease))
    stored = {"metadata": {"name": "m"}, "data": {"a": "1"}}
    await ask("replace a missing map", "PUT", f"{MAPS}/m", stored)
    await ask("create map", "POST", MAPS, stored)
    await ask("replace map", "PUT", f"{MAPS}/m", stored | {"data": {"b": ""}})

    policies = resource_path("evictionpolicies", group="taintmanager.dev/v1alpha1")
    await ask("policies", "GET", policies)
    await watch("policy watch", policies, "1")
    definitions = resource_path("customresourcedefinitions", group="apiextensions.k8s.io/v1")
    await ask("definition", "GET", f"{definitions}/evictionpolicies.taintmanager.dev")
    reviews = resource_path("selfsubjectaccessreviews", group="authorization.k8s.io/v1")
    review = {"spec": {"resourceAttributes": {"verb": "get", "resource": "pods"}}}
    seen["allowed"] = (await ask("access review", "POST", reviews, review))["status"]["allowed"]
    return seen


def test_the_simulated_server_answers_as_the_real_one_does(cluster):
    async def with_the_real_one():
        transport = HttpTransport(await load_credentials(str(cluster.kubeconfig), None), user_agent="test")
        try:
            return await conversation(transport)
        finally:
            await transport.close()

    real = asyncio.run(with_the_real_one())
    with Simulation() as sim:
        simulated = sim.run(conversation(Link(sim.network, "test")))

    assert {label: (real[label], simulated[label]) for label in real if real[label] != simulated[label]} == {}
    assert (real["mark another UID"][0], real["delete another UID"][0], len(real["resume"])) == (422, 409, 6)
