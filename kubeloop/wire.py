"""The seam between our logic and the network: requests and responses as plain values."""

from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from typing import Protocol
from urllib.parse import quote


@dataclass(frozen=True, slots=True)
class Request:
    method: str
    path: str
    params: Mapping[str, str] = field(default_factory=dict)
    body: bytes | None = None
    content_type: str = "application/json"
    reserved: bool = False
    """Use the connections kept for the election, which no backlog of work can occupy."""
    before_send: Callable[[], None] | None = None
    """Called once a connection is in hand. If it raises, nothing is sent."""
    batch_seconds: float = 0.0
    """For a stream: after each chunk, let so much time's data gather. Waking up costs far more than one event does."""


@dataclass(frozen=True, slots=True)
class Response:
    status: int
    body: bytes
    retry_after: float | None = None
    date: float | None = None


class Transport(Protocol):
    """Applies no timeout and no retry. A broken connection is an ApiError with status 0."""

    async def send(self, request: Request) -> Response: ...

    def stream(self, request: Request) -> AbstractAsyncContextManager[AsyncIterator[bytes]]:
        """The body in chunks of any size. Entering raises ApiError unless the status is 200."""


def resource_path(resource: str, name: str = "", *, namespace: str = "", group: str = "", subresource: str = "") -> str:
    """`group` includes the version, as in `coordination.k8s.io/v1`. Names are escaped."""
    parts = [f"/apis/{group}" if group else "/api/v1"]
    if namespace:
        parts += ["namespaces", quote(namespace, safe="")]
    parts += [resource, quote(name, safe=""), subresource]
    return "/".join(part for part in parts if part)
