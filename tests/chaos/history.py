"""Every change that etcd made. The audit log alone lacks the writes that were under way when a server was killed."""

import json
from base64 import b64decode
from typing import NamedTuple

from kubesandbox.api import Json
from kubesandbox.binaries import program
from kubesandbox.cluster import Cluster
from kubesandbox.errors import SandboxError
from kubesandbox.processes import Process
from kubesandbox.waiting import wait_for

APISERVER_FLAGS = ("--storage-media-type=application/json",)
_RESOURCES = {
    "/registry/minions/": "nodes",
    "/registry/pods/": "pods",
    "/registry/configmaps/": "configmaps",
    "/registry/leases/": "leases",
    "/registry/taintmanager.dev/evictionpolicies/": "evictionpolicies",
}


class Change(NamedTuple):
    revision: int
    resource: str
    item: Json
    """For a deletion, the object's last state."""
    is_gone: bool


class History:
    """Follows etcd with `etcdctl watch`. The cluster needs `APISERVER_FLAGS`, so that objects are stored as JSON."""

    def __init__(self, cluster: Cluster) -> None:
        self._api = cluster.api
        command = [str(program("etcdctl")), "--endpoints=unix://etcd.sock:0", "--write-out=json"]
        command += ["watch", "--prefix", "", "--rev=1"]
        spawned = cluster.workspace.spawn("etcd-history", command, env={"ETCDCTL_API": "3"}, cwd=cluster.folder)
        self._watch = Process("etcdctl watch", *spawned)
        self._offset = 0
        self._latest: dict[str, Json] = {}
        self.revision = 1
        self.changes: list[Change] = []

    def close(self) -> None:
        self._watch.kill()

    def catch_up(self) -> int:
        """Read up to the present, and return its revision."""
        marker = {"metadata": {"annotations": {"chaos": f"after {self.revision}"}}}
        present = int(self._api.patch("namespaces", "default", marker)["metadata"]["resourceVersion"])
        wait_for(lambda: self._read() >= present, "etcd's history", timeout=60)
        return present

    def _read(self) -> int:
        self._watch.require_running()
        with self._watch.log_path.open("rb") as log:
            log.seek(self._offset)
            for line in log:
                if not line.endswith(b"\n"):
                    break
                self._offset += len(line)
                if line.startswith(b'{"Header"'):  # The rest is etcdctl's own log.
                    for event in json.loads(line)["Events"] or ():
                        self._add_event(event["kv"])
        return self.revision

    def _add_event(self, entry: Json) -> None:
        if entry["mod_revision"] > self.revision + 1:
            raise SandboxError(f"etcd's history has a gap after revision {self.revision}, so nothing can be judged")
        self.revision, key = entry["mod_revision"], b64decode(entry["key"]).decode()
        for prefix, resource in _RESOURCES.items():
            if key.startswith(prefix):
                if "value" in entry:
                    self._latest[key] = json.loads(b64decode(entry["value"]))
                self.changes.append(Change(self.revision, resource, self._latest[key], "value" not in entry))
