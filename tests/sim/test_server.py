"""Sends the same requests to the in-memory API server and to a real one, and compares the answers."""

import asyncio
import contextlib
import functools
import json
import math
from unittest import mock

from kubeloop.credentials import load_credentials
from kubeloop.errors import ApiError
from kubeloop.transport import HttpTransport
from kubeloop.wire import Request, resource_path
from kubesandbox import objects
from kubesandbox.webhook import DrainWebhook
from taintmanager.drains.server import WebhookServer
from taintmanager.overrides import crd as overrides
from taintmanager.policy.crd import definition
from taintmanager.rules.holds import Hold, Reason
from taintmanager.settings import Settings, Webhook
from tests.policy.support import budget
from tests.sim.documents import merged
from tests.sim.drains import WEBHOOK
from tests.sim.harness import Simulation
from tests.sim.network import Link
from tests.sim.server import POLICY_DEFINITION

PODS = resource_path("pods", namespace="default")
NODES = resource_path("nodes")
LEASES = resource_path("leases", namespace="default", group="coordination.k8s.io/v1")
MAPS = resource_path("configmaps", namespace="default")
POLICIES = resource_path("evictionpolicies", group="taintmanager.dev/v1alpha1")
DEFINITIONS = resource_path("customresourcedefinitions", group="apiextensions.k8s.io/v1")
CLAIMS = resource_path("persistentvolumeclaims", namespace="default")
VOLUMES = resource_path("persistentvolumes")
SETS = resource_path("statefulsets", namespace="default", group="apps/v1")
BUDGETS = resource_path("poddisruptionbudgets", namespace="default", group="policy/v1")
OVERRIDES = resource_path("evictionoverrides", namespace="default", group="taintmanager.dev/v1alpha1")
SPEC_FIELDS = [
    "taints",
    "tolerations",
    "holderIdentity",
    "nodeName",
    "providerID",
    "persistentVolumeReclaimPolicy",
    "replicas",
    "podUID",
    "decision",
    "until",
]
RECLAIM = "persistentVolumeReclaimPolicy"
MARK = {"type": "DisruptionTarget", "status": "True", "reason": "Test", "message": "first"}


def owners(pod):
    """The fields of conditions that each manager owns."""
    return {
        (entry["manager"], item): names
        for entry in pod["metadata"]["managedFields"]
        if entry["manager"].startswith("taint-manager/")
        for item, names in entry["fieldsV1"]["f:status"]["f:conditions"].items()
        if item != "."
    }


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
    kept = {key: spec.get(key) for key in SPEC_FIELDS}
    kept |= {key: metadata.get(key) for key in ("finalizers", "annotations")}
    kept["bootID"] = status.get("nodeInfo", {}).get("bootID") or None
    ending = "deletionTimestamp" in metadata, metadata.get("deletionGracePeriodSeconds")
    return metadata.get("name"), metadata.get("labels"), sorted(conditions), kept, ending, body.get("data")


def version(item):
    return item["metadata"]["resourceVersion"]


def recording(transport):
    """A dict, and two functions that make a request and a watch and put the gist of the answer there."""
    seen = {}

    async def ask(label, method, path, body=None, *, patch="strategic-merge", **params):
        kind = f"application/{patch}-patch+json" if method == "PATCH" else "application/json"
        kind = "application/json-patch+json" if isinstance(body, list) else kind
        response = await transport.send(Request(method, path, params, body and json.dumps(body).encode(), kind))
        assert response.date is not None and label not in seen
        answer = json.loads(response.body) if response.status < 300 else {"kind": "Status"}
        seen[label] = response.status, gist(answer)
        return answer

    async def watch(label, path, since, **params):
        params |= {"watch": "true", "resourceVersion": since, "timeoutSeconds": "4"}
        try:
            async with transport.stream(Request("GET", path, params)) as chunks:
                events = map(json.loads, b"".join([chunk async for chunk in chunks]).splitlines())
                seen[label] = [(event["type"], gist(event["object"])) for event in events]
        except ApiError as error:
            seen[label] = error.status

    return seen, ask, watch


async def conversation(transport):
    seen, ask, watch = recording(transport)

    def mark(condition=MARK, **metadata):
        return {"metadata": metadata, "status": {"conditions": [condition]}}

    node = await ask("create node", "POST", NODES, objects.node("a"))
    await ask("create it twice", "POST", NODES, objects.node("a"))
    taints = {"metadata": {"resourceVersion": version(node)}, "spec": {"taints": [objects.taint("x")]}}
    await ask("taints are replaced whole", "PATCH", f"{NODES}/a", taints)
    await ask("with a stale version", "PATCH", f"{NODES}/a", taints)
    await ask("a taint twice", "PATCH", f"{NODES}/a", {"spec": {"taints": [objects.taint("x")] * 2}})
    await ask("no taints", "PATCH", f"{NODES}/a", {"spec": {"taints": []}})
    append = {"op": "add", "path": "/spec/taints/-", "value": objects.taint("x")}
    begin = [{"op": "test", "path": "/spec/taints", "value": None}, {"op": "add", "path": "/spec/taints", "value": []}]
    await ask("append to no list", "PATCH", f"{NODES}/a", [append])
    await ask("begin the list", "PATCH", f"{NODES}/a", [*begin, append])
    await ask("begin it again", "PATCH", f"{NODES}/a", [*begin, append])
    await ask("test another UID", "PATCH", f"{NODES}/a", [{"op": "test", "path": "/metadata/uid", "value": "other"}])
    await ask("append to the list", "PATCH", f"{NODES}/a", [append | {"value": objects.taint("y")}])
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
    await ask("unmark", "PATCH", status, mark({"type": "DisruptionTarget", "$patch": "delete"}))
    held = {"type": objects.HELD, "status": "True", "reason": "Vetoed", "message": "no"}
    for label, manager, condition in (
        ("a adds a condition", "a", held),
        ("b repeats it", "b", held),
        ("b changes its message", "b", held | {"message": "not yet"}),
        ("b adds another", "b", MARK),
        ("b removes the first", "b", {"type": objects.HELD, "$patch": "delete"}),
    ):
        owned = await ask(label, "PATCH", f"{PODS}/r/status", mark(condition), fieldManager=f"taint-manager/{manager}")
        seen[f"owners after {label}"] = owners(owned)
    dry = {"dryRun": ["All"]}
    await ask("dry mark", "PATCH", status, mark(), dryRun="All")
    await ask("dry delete", "DELETE", f"{PODS}/p", dry | {"preconditions": {"uid": uid}}, dryRun="All")
    await ask("dry delete of another UID", "DELETE", f"{PODS}/p", dry | {"preconditions": {"uid": "x"}}, dryRun="All")
    await ask("dry delete with no body", "DELETE", f"{PODS}/p", dryRun="All")
    bare = await ask("after dry runs", "GET", f"{PODS}/p")
    await ask("delete another UID", "DELETE", f"{PODS}/p", {"preconditions": {"uid": "other"}})
    await ask("delete a stale version", "DELETE", f"{PODS}/p", {"preconditions": {"resourceVersion": version(marked)}})
    await ask("delete", "DELETE", f"{PODS}/p", {"preconditions": {"uid": uid, "resourceVersion": version(bare)}})
    await ask("delete again", "DELETE", f"{PODS}/p")
    await ask("mark a missing pod", "PATCH", f"{PODS}/z/status", mark())
    await ask("delete a missing pod", "DELETE", f"{PODS}/z")
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "q"}}
    wrong = {"deleteOptions": {"preconditions": {"uid": "other"}}}
    await ask("evict another UID", "POST", f"{PODS}/q/eviction", eviction | wrong)
    stale = {"deleteOptions": {"preconditions": {"resourceVersion": "1"}}}
    await ask("evict a stale version", "POST", f"{PODS}/q/eviction", eviction | stale)
    await ask("dry eviction by query", "POST", f"{PODS}/q/eviction", eviction, dryRun="All")
    await ask("dry eviction by body", "POST", f"{PODS}/q/eviction", eviction | {"deleteOptions": dry})
    await ask("after dry evictions", "GET", f"{PODS}/q")
    await ask("evict", "POST", f"{PODS}/q/eviction", eviction)
    await watch("resume", PODS, version(first), fieldSelector="metadata.name=p")
    await ask("a body overrides dryRun in the query", "DELETE", f"{PODS}/r", {"preconditions": {}}, dryRun="All")
    await ask("so it was deleted", "GET", f"{PODS}/r")

    lease = await ask("create lease", "POST", LEASES, {"metadata": {"name": "l"}, "spec": {"holderIdentity": "a"}})
    taken = await ask("take it", "PUT", f"{LEASES}/l", lease | {"spec": {"holderIdentity": "b"}})
    await ask("take it too late", "PUT", f"{LEASES}/l", lease)
    await ask("take it with no version", "PUT", f"{LEASES}/l", {"metadata": {"name": "l"}, "spec": lease["spec"]})
    await ask("delete lease", "DELETE", f"{LEASES}/l")
    del seen["delete lease"]  # The real answer is a Status, and ours the object.
    await ask("renew a deleted lease", "PUT", f"{LEASES}/l", taken)
    await watch("lease history", LEASES, version(lease))
    stored = {"metadata": {"name": "m"}, "data": {"a": "1"}}
    await ask("replace a missing map", "PUT", f"{MAPS}/m", stored)
    await ask("create map", "POST", MAPS, stored)
    await ask("replace map", "PUT", f"{MAPS}/m", stored | {"data": {"b": ""}})

    await ask("policies", "GET", POLICIES)
    await watch("policy watch", POLICIES, "1")
    await ask("definition", "GET", f"{DEFINITIONS}/{POLICY_DEFINITION}")
    reviews = resource_path("selfsubjectaccessreviews", group="authorization.k8s.io/v1")
    review = {"spec": {"resourceAttributes": {"verb": "get", "resource": "pods"}}}
    seen["allowed"] = (await ask("access review", "POST", reviews, review))["status"]["allowed"]
    return seen


async def failing_over(transport):
    seen, ask, watch = recording(transport)
    node = await ask("create node", "POST", NODES, merged(objects.node("a"), {"spec": {"providerID": "sim://a"}}))
    await ask("boot", "PATCH", f"{NODES}/a/status", {"status": {"nodeInfo": {"bootID": "second"}}})

    unscheduled = {"fieldSelector": "spec.nodeName="}
    for name, node_name in (("bound", "a"), ("early", None), ("pinned", None)):
        pinned = await ask(f"create {name}", "POST", PODS, objects.pod(name, node_name, ready=None))
    binding = {"apiVersion": "v1", "kind": "Binding", "metadata": {"name": "early"}, "target": {"name": "a"}}
    await ask("bind", "POST", f"{PODS}/early/binding", binding)
    await ask("bind again", "POST", f"{PODS}/early/binding", binding)
    await ask("once bound", "GET", f"{PODS}/early")
    await ask("unscheduled", "GET", PODS, **unscheduled)
    exactly = {"preconditions": {"uid": objects.uid_of(pinned), "resourceVersion": version(pinned)}}
    await ask("delete an unscheduled pod", "DELETE", f"{PODS}/pinned", exactly)
    await ask("it goes at once", "GET", f"{PODS}/pinned")
    await watch("unscheduled history", PODS, version(node), **unscheduled)
    # The real server marks a pod as terminating even when it removes it in the same request.
    del seen["delete an unscheduled pod"]
    seen["unscheduled history"] = [(kind, each[0]) for kind, each in seen["unscheduled history"] if kind != "MODIFIED"]

    volume, claim = objects.local_volume("disk", "a", claim="data")
    await ask("create another volume", "POST", VOLUMES, objects.local_volume("other", "a", claim="other")[0])
    volume = await ask("create volume", "POST", VOLUMES, merged(volume, {"spec": {RECLAIM: "Delete"}}))
    claim = await ask("create claim", "POST", CLAIMS, claim)

    async def retain(label, **metadata):
        noted = {"labels": {"example.com/for": "pod"}, "annotations": {"example.com/claims": "[]"}}
        body = {"metadata": noted | metadata, "spec": {RECLAIM: "Retain"}}
        await ask(label, "PATCH", f"{VOLUMES}/disk", body, patch="merge")

    await retain("retain another UID", uid="other")
    await retain("retain", uid=objects.uid_of(volume), resourceVersion=version(volume))
    await retain("retain a stale version", uid=objects.uid_of(volume), resourceVersion=version(volume))
    await ask("volumes with a label", "GET", VOLUMES, labelSelector="example.com/for")
    data = f"{CLAIMS}/data"
    await ask("delete another claim", "DELETE", data, {"preconditions": {"uid": "other"}})
    await ask("delete a stale claim", "DELETE", data, {"preconditions": {"resourceVersion": version(volume)}})
    for label in ("delete claim", "delete it again"):
        await ask(label, "DELETE", data, {"preconditions": {"uid": objects.uid_of(claim)}})
    await ask("its finalizer keeps it", "GET", data)
    await ask("create it meanwhile", "POST", CLAIMS, objects.local_volume("disk", "a", claim="data")[1])
    await ask("remove the finalizer", "PATCH", data, {"metadata": {"finalizers": None}}, patch="merge")
    del seen["remove the finalizer"]
    await ask("then it has gone", "GET", data)

    labels = {"app": "db"}
    template = {"metadata": {"labels": labels}, "spec": {"containers": objects.pod("db")["spec"]["containers"]}}
    spec = {"replicas": 3, "selector": {"matchLabels": labels}, "serviceName": "db", "template": template}
    await ask("create set", "POST", SETS, {"metadata": {"name": "db"}, "spec": spec})
    await ask("get set", "GET", f"{SETS}/db")
    await ask("get a missing set", "GET", f"{SETS}/none")
    return seen


class Admitter:
    """Refuses the pod named `refused`, and keeps what it was asked."""

    def __init__(self):
        self.asked = []

    async def admit(self, drain, _):
        self.asked.append((drain.namespace, drain.name, drain.pod_uid, drain.is_dry_run))
        return Hold(Reason.QUORUM, "too few") if drain.name == "refused" else None


async def draining(transport, stop_serving):
    seen, ask, _ = recording(transport)

    async def evict(label, name, options=None, **params):
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
        await ask(label, "POST", f"{PODS}/{name}/eviction", eviction | {"deleteOptions": options or {}}, **params)

    async def add_budget(name, app, **fields):
        manifest = budget(name, app, **fields)
        await ask(f"create budget {name}", "POST", BUDGETS, manifest | {"status": {}})
        await ask(f"budget {name}", "PATCH", f"{BUDGETS}/{name}/status", {"status": manifest["status"]})

    readiness = {"refused": True, "free": True, "kept": True, "twice": True, "sick": False, "met": False, "any": False}
    for name, is_ready in (readiness | {"pending": None}).items():
        await ask(f"create {name}", "POST", PODS, objects.pod(name, "a", labels={"app": name}, ready=None))
        status = {"phase": "Pending"} if is_ready is None else objects.running_status(ready=is_ready)
        await ask(f"start {name}", "PATCH", f"{PODS}/{name}/status", {"status": status})
    for name in ("kept", "twice", "sick", "pending"):
        await add_budget(name, name, healthy=1, desired=2)
    await add_budget("again", "twice", healthy=3, desired=2)
    await add_budget("met", "met", healthy=2, desired=2)
    await add_budget("any", "any", healthy=1, desired=2, unhealthyPodEvictionPolicy="AlwaysAllow")

    await evict("dry by body", "free", {"dryRun": ["All"]})
    await evict("dry by query", "free", dryRun="All")
    await evict("another UID", "free", {"preconditions": {"uid": "other"}})
    await evict("dry under a budget", "kept", {"dryRun": ["All"]})
    for name in (*readiness, "pending", "missing"):
        await evict(f"evict {name}", name)
    await ask("delete kept", "DELETE", f"{PODS}/kept")
    await evict("evict a terminating pod under a budget", "kept")
    await stop_serving()
    await evict("nobody answers", "refused")
    for name in readiness:
        pod = await ask(f"{name} afterwards", "GET", f"{PODS}/{name}")
        seen[f"{name} afterwards"] = objects.is_terminating(pod), objects.status_of(pod, "DisruptionTarget")
    return seen


async def overriding(transport, install):
    seen, ask, watch = recording(transport)
    await ask("without the definition", "GET", OVERRIDES)
    install()
    since = version(await ask("with it", "GET", OVERRIDES))
    pod = {"metadata": {"name": "db-0", "namespace": "default", "uid": "first"}}
    created = await ask("create", "POST", OVERRIDES, objects.override(pod, "Hold", 2_000_000_000, reason="backup"))
    seen["has a creation time"] = "creationTimestamp" in created["metadata"]
    await ask("create another", "POST", OVERRIDES, objects.override(pod, "Approve", 2_000_000_000, reason="restored"))
    await ask("list", "GET", OVERRIDES)
    await ask("delete", "DELETE", f"{OVERRIDES}/db-0")
    del seen["delete"]  # The real answer is a Status, and ours the object.
    await watch("history", OVERRIDES, since)
    review = {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}
    me = await ask("who am I", "POST", resource_path("selfsubjectreviews", group="authentication.k8s.io/v1"), review)
    seen["has a user name"] = bool(me["status"]["userInfo"]["username"])
    return seen


async def events_of(transport, path, since, seconds, meanwhile=lambda: None):
    params = {"watch": "true", "resourceVersion": since, "timeoutSeconds": str(seconds)}
    async with transport.stream(Request("GET", path, params)) as chunks:
        meanwhile()
        return list(map(json.loads, b"".join([chunk async for chunk in chunks]).splitlines()))


async def reinstalling(transport, uninstall, install):
    """What a client sees while the policies' definition is deleted and created again."""
    since = json.loads((await transport.send(Request("GET", POLICIES))).body)["metadata"]["resourceVersion"]
    async with asyncio.timeout(30):  # The server must end the watch itself.
        deletions = await events_of(transport, POLICIES, since, 600, uninstall)
    missing = await transport.send(Request("GET", POLICIES))
    first, *_, last = await events_of(transport, DEFINITIONS, since, 4)
    steps = [("policy", event["object"]["metadata"]) for event in deletions if event["type"] == "DELETED"]
    steps += [("terminating" * objects.is_terminating(first["object"]), first["object"]["metadata"])]
    steps += [("gone" * (last["type"] == "DELETED"), last["object"]["metadata"])]
    install()
    resumed = await events_of(transport, POLICIES, since, 4)
    return {
        "order": [step for step, metadata in sorted(steps, key=lambda each: int(each[1]["resourceVersion"]))],
        "list": missing.status,
        "resumed": [(event["type"], event["object"].get("code")) for event in resumed],
    }


def on_the_real_server(cluster, talk, *args):
    async def connected():
        transport = HttpTransport(await load_credentials(str(cluster.kubeconfig), None), user_agent="test")
        try:
            return await talk(transport, *args)
        finally:
            await transport.close()

    return asyncio.run(connected())


def test_the_simulated_definition_goes_as_the_real_one_does(cluster):
    cluster.create(definition())
    for name in "ab":
        cluster.create(objects.policy(name, {}))
    uninstall = functools.partial(cluster.api.delete, "customresourcedefinitions", POLICY_DEFINITION)
    real = on_the_real_server(cluster, reinstalling, uninstall, lambda: cluster.create(definition()))
    with Simulation() as sim:
        for name in "ab":
            sim.add_policy(name)
        simulated = sim.run(reinstalling(Link(sim.network, "test"), sim.uninstall_policies, sim.install_policies))

    assert simulated == real
    assert (real["order"], real["resumed"]) == (["terminating", "policy", "policy", "gone"], [("ERROR", 410)])


def test_the_simulated_server_answers_as_the_real_one_does(cluster):
    real = on_the_real_server(cluster, conversation)
    with Simulation() as sim:
        simulated = sim.run(conversation(Link(sim.network, "test")))

    assert {label: (real[label], simulated[label]) for label in real if real[label] != simulated[label]} == {}
    assert (real["mark another UID"][0], real["delete another UID"][0], len(real["resume"])) == (422, 409, 5)


def test_claims_volumes_and_unscheduled_pods_behave_as_on_the_real_server(cluster):
    real = on_the_real_server(cluster, failing_over)
    with Simulation() as sim:
        sim.claim_protection.seconds = math.inf  # The real server has no controllers beside it here.
        simulated = sim.run(failing_over(Link(sim.network, "test")))

    assert {label: (real[label], simulated[label]) for label in real if real[label] != simulated[label]} == {}
    history = [("ADDED", "early"), ("ADDED", "pinned"), ("DELETED", "early"), ("DELETED", "pinned")]
    assert real["unscheduled history"] == history
    assert (real["its finalizer keeps it"][0], real["then it has gone"][0]) == (200, 404)


def test_evictions_pass_our_webhook_and_then_the_budget_as_on_the_real_server(cluster):
    webhook, real_admitter, simulated_admitter = DrainWebhook(cluster), Admitter(), Admitter()
    webhook.register("default")

    async def serving(transport):
        async with contextlib.AsyncExitStack() as stack:
            address = Webhook("127.0.0.1", webhook.port, str(webhook.cert_dir))
            await stack.enter_async_context(WebhookServer(address, real_admitter.admit).serving())
            return await draining(transport, stack.aclose)

    async def crash():
        replica.crash()

    real = on_the_real_server(cluster, serving)
    with Simulation() as sim, mock.patch("taintmanager.drains.admitter.Admitter.admit", simulated_admitter.admit):
        replica = sim.start_taint_manager(Settings(webhook=WEBHOOK))
        sim.advance(1)
        simulated = sim.run(draining(Link(sim.network, "test"), crash))

    assert {label: (real[label], simulated[label]) for label in real if real[label] != simulated[label]} == {}
    assert simulated_admitter.asked == real_admitter.asked
    assert {("default", "kept", "", False), ("default", "missing", "", False)} <= set(real_admitter.asked)
    labels = "evict refused", "evict kept", "evict free", "evict missing", "nobody answers"
    assert [real[label][0] for label in labels] == [429, 429, 201, 404, 500]


def test_overrides_are_served_as_on_the_real_server(cluster):
    real = on_the_real_server(cluster, overriding, lambda: cluster.create(overrides.definition()))
    with Simulation() as sim:
        simulated = sim.run(overriding(Link(sim.network, "test"), sim.drains.install_overrides))

    assert simulated == real
    assert (real["without the definition"][0], [kind for kind, _ in real["history"]]) == (404, ["ADDED", "DELETED"])
