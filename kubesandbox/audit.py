"""The API server's own record of who did what, and when."""

import json
import threading
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any

from kubesandbox.api import Json

ADMIN_USER = "sandbox-admin"
KUBELET_USER = "sandbox-kubelet"
WRITES = ("create", "update", "patch", "delete", "deletecollection")

POLICY: Json = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived"],
    "omitManagedFields": True,
    "rules": [
        {"level": "None", "users": ["system:apiserver"]},
        {"level": "None", "users": [KUBELET_USER], "resources": [{"group": "coordination.k8s.io"}]},
        {"level": "None", "nonResourceURLs": ["*"]},
        {
            "level": "RequestResponse",
            "verbs": WRITES,
            "resources": [{"group": "", "resources": ["pods", "pods/*", "nodes", "nodes/*"]}],
        },
        {"level": "Metadata"},
    ],
}


@dataclass(frozen=True)
class Request:
    """One request. Times are seconds since the epoch; bodies are kept for writes to pods and nodes."""

    user: str
    verb: str
    resource: str
    subresource: str
    namespace: str
    name: str
    code: int
    received_at: float
    answered_at: float
    uri: str
    body: Any = field(repr=False)
    response: Json | None = field(repr=False)
    pod: str = ""
    """The name of the pod whose token made the request, if any."""

    @property
    def is_write(self) -> bool:
        return self.verb in WRITES

    @property
    def succeeded(self) -> bool:
        return 200 <= self.code < 300


class AuditLog:
    """Reads each entry once, so it is cheap to poll. A watch is listed when it starts."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._offset = 0
        self._requests: list[Request] = []
        self._reading = threading.Lock()

    def select(self, wanted: dict[str, object]) -> list[Request]:
        with self._reading:
            self._catch_up()
            found = list(self._requests)
        for key, value in wanted.items():
            found = [each for each in found if getattr(each, key) == value]
        return found

    def forget(self) -> None:
        with self._reading:
            self._offset = self._path.stat().st_size
            self._requests.clear()

    def _catch_up(self) -> None:
        with self._path.open("rb") as log:
            log.seek(self._offset)
            for line in log:
                if not line.endswith(b"\n"):
                    break
                self._offset += len(line)
                try:
                    entry = json.loads(line)
                except ValueError:  # Cut short by a killed API server, or by `forget`.
                    continue
                if entry["verb"] != "watch" or not _ends_a_stream(entry):
                    self._requests.append(_request(entry))


def _ends_a_stream(entry: Json) -> bool:
    return bool(entry["stage"] == "ResponseComplete" and entry["responseStatus"]["code"] == 200)


def _request(entry: Json) -> Request:
    target = entry.get("objectRef", {})
    return Request(
        user=entry["user"].get("username", ""),
        verb=entry["verb"],
        resource=target.get("resource", ""),
        subresource=target.get("subresource", ""),
        namespace=target.get("namespace", ""),
        name=target.get("name", ""),
        code=entry.get("responseStatus", {}).get("code", 0),
        received_at=datetime.fromisoformat(entry["requestReceivedTimestamp"]).timestamp(),
        answered_at=datetime.fromisoformat(entry["stageTimestamp"]).timestamp(),
        uri=entry["requestURI"],
        body=entry.get("requestObject"),
        response=entry.get("responseObject"),
        pod=entry["user"].get("extra", {}).get("authentication.kubernetes.io/pod-name", [""])[0],
    )
