"""Bulk reads and writes through etcd's JSON gateway, on the sandbox's private socket."""

import base64
import itertools
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import httpx
import msgspec

PODS = "/registry/pods/default/"
NODES = "/registry/minions/"
LEASES = "/registry/leases/kube-node-lease/"
_OPERATIONS = 100
"""etcd allows 128 to a transaction."""


class Etcd:
    def __init__(self, folder: Path) -> None:
        transport = httpx.HTTPTransport(uds=str(folder / "etcd.sock:0"))
        self._http = httpx.Client(transport=transport, base_url="http://localhost/v3/kv", timeout=120, trust_env=False)

    def close(self) -> None:
        self._http.close()

    def get(self, key: str) -> bytes:
        return base64.b64decode(self._call("range", {"key": key.encode()})["kvs"][0]["value"])

    def put(self, items: Iterable[tuple[str, bytes]]) -> int:
        """Returns the revision of the last write."""
        return self._apply({"requestPut": {"key": key.encode(), "value": value}} for key, value in items)

    def delete(self, keys: Iterable[str]) -> int:
        return self._apply({"requestDeleteRange": {"key": key.encode()}} for key in keys)

    def compact(self, revision: int) -> None:
        """Drop the history before that revision, and wait until its space is free."""
        self._call("compaction", {"revision": revision, "physical": True})

    def _apply(self, operations: Iterable[object]) -> int:
        revision, rest = 0, iter(operations)
        while batch := list(itertools.islice(rest, _OPERATIONS)):
            revision = int(self._call("txn", {"success": batch})["header"]["revision"])
        return revision

    def _call(self, method: str, body: object) -> Any:
        return self._http.post(method, content=msgspec.json.encode(body)).raise_for_status().json()
