"""The API server's own record of who did what, and when."""

import json
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any

from kubesandbox.api import Json

KUBELET_USER = "sandbox-kubelet"
WRITES = ("create", "update", "patch", "delete", "deletecollection")

POLICY = {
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

    @property
    def is_write(self) -> bool:
        return self.verb in WRITES


def read(path: Path, offset: int) -> list[Request]:
    """The requests logged from this byte on. A watch is listed once, when it starts."""
    with path.open("rb") as log:
        log.seek(offset)
        entries = [json.loads(line) for line in log if line.startswith(b'{"kind":"Event"') and line.endswith(b"\n")]
    return [_request(entry) for entry in entries if entry["verb"] != "watch" or not _ends_a_stream(entry)]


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
    )
