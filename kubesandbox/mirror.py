"""A copy of one resource's objects, kept current by a thread that outlasts restarts of the API server."""

import json
import socket
import threading
from collections.abc import Callable
from contextlib import suppress

import httpx

from kubesandbox.api import Api, ApiError, Json


class Mirror:
    """`on_change(object, gone)` is called on the mirror's thread, for the first listing too."""

    def __init__(self, api: Api, resource: str, on_change: Callable[[Json, bool], None] = lambda *_: None) -> None:
        self._api = api
        self._path = api.resource(resource).path()
        self._on_change = on_change
        self._by_uid: dict[str, Json] = {}
        self._closed = threading.Event()
        self._socket: socket.socket | None = None
        self._thread = threading.Thread(target=self._run, args=(self._list(),), daemon=True)
        self._thread.start()

    def items(self) -> list[Json]:
        return list(self._by_uid.values())

    def close(self) -> None:
        self._closed.set()
        # Shutting the socket down is the only way to end the thread's blocking read. If it is still connecting, it sees
        # `_closed` instead.
        if stream := self._socket:
            with suppress(OSError):
                socket.socket.shutdown(stream, socket.SHUT_RDWR)
        self._thread.join(5)

    def _run(self, version: str | None) -> None:
        while True:
            with suppress(httpx.TransportError, ApiError):
                self._watch(version or self._list())
            version = None
            if self._closed.wait(0.5):
                return

    def _list(self) -> str:
        # List from the API server's watch cache, so that a watch can always start from the list's resourceVersion.
        listing = self._api.request("GET", self._path, params={"resourceVersion": "0"})
        present = {each["metadata"]["uid"] for each in listing["items"]}
        for each in self.items():
            if each["metadata"]["uid"] not in present:
                self._apply(each, gone=True)
        for each in listing["items"]:
            self._apply(each, gone=False)
        return str(listing["metadata"]["resourceVersion"])

    def _watch(self, version: str) -> None:
        query = {"watch": "true", "resourceVersion": version}
        with self._api.http.stream("GET", self._path, params=query, timeout=httpx.Timeout(10, read=None)) as response:
            if not response.is_success:
                return
            self._socket = response.extensions["network_stream"].get_extra_info("socket")
            try:
                if self._closed.is_set():
                    return
                pending = b""
                for chunk in response.iter_bytes():
                    *lines, pending = (pending + chunk).split(b"\n")
                    for event in map(json.loads, lines):
                        if event["type"] == "ERROR":
                            return
                        self._apply(event["object"], gone=event["type"] == "DELETED")
            finally:
                self._socket = None

    def _apply(self, item: Json, *, gone: bool) -> None:
        if gone:
            self._by_uid.pop(item["metadata"]["uid"], None)
        else:
            self._by_uid[item["metadata"]["uid"]] = item
        self._on_change(item, gone)
