"""Reviews, scripted loopback servers and child processes for the tests of `hooks`."""

import asyncio
import atexit
import contextlib
import re
import socket
import subprocess
import sys
import time
from dataclasses import dataclass, field
from datetime import UTC, datetime

from hooks.client import HttpHook
from hooks.samples import sample_reviews

SAMPLES = sample_reviews(datetime(2026, 3, 1, 12, 5, tzinfo=UTC))
WEB, DATABASE, OUT_OF_SERVICE = SAMPLES["stateless pod"], SAMPLES["local storage"], SAMPLES["node out of service"]
APPROVE = b'{"decision": "approve"}'


def changed(review, *, pod=None, group=None):
    updates = {"pod": pod, "group": group}
    return review.model_copy(
        update={part: getattr(review, part).model_copy(update=fields) for part, fields in updates.items() if fields}
    )


def http(body=APPROVE, status=200, headers=""):
    return f"HTTP/1.1 {status} X\r\nContent-Length: {len(body)}\r\n{headers}\r\n".encode() + body


@dataclass
class Service:
    url: str = ""
    connections: int = 0
    open: set = field(default_factory=set)
    heads: list = field(default_factory=list)
    bodies: list = field(default_factory=list)


@contextlib.asynccontextmanager
async def service(reply, *, tls=None):
    """Answers each request with the bytes `reply`, or by awaiting `reply(writer, body)`."""
    seen = Service()

    async def converse(reader, writer):
        seen.connections += 1
        seen.open.add(asyncio.current_task())
        try:
            with contextlib.suppress(OSError, asyncio.IncompleteReadError, asyncio.CancelledError):
                while not writer.is_closing():
                    head = (await reader.readuntil(b"\r\n\r\n")).decode()
                    body = await reader.readexactly(int(re.search(r"Content-Length: (\d+)", head)[1]))
                    seen.heads.append(head)
                    seen.bodies.append(body)
                    if callable(reply):
                        await reply(writer, body)
                    else:
                        writer.write(reply)
        finally:
            writer.transport.abort()
            seen.open.discard(asyncio.current_task())

    server = await asyncio.start_server(converse, "127.0.0.1", 0, ssl=tls)
    seen.url = f"{'https' if tls else 'http'}://127.0.0.1:{server.sockets[0].getsockname()[1]}/review"
    try:
        yield seen
    finally:
        server.close()
        for task in seen.open:
            task.cancel()
        await asyncio.gather(*seen.open)


def client(url, *, format="review", timeout=20, credentials=None):
    return contextlib.aclosing(HttpHook(url, format=format, timeout=timeout, credentials=credentials))


async def ask(url, review=WEB, **options):
    async with client(url, **options) as hook:
        return await hook.review(review)


async def eventually(condition, seconds=60):
    """Waits until `condition`, plain or async, gives something true."""
    deadline = time.monotonic() + seconds
    while True:
        result = condition()
        if result := await result if asyncio.iscoroutine(result) else result:
            return result
        assert time.monotonic() < deadline, "the condition never held"
        await asyncio.sleep(0.02)


def free_ports(count):
    """They stay bound: Linux then gives them to no one else, but a server with SO_REUSEADDR can listen on them."""
    sockets = [socket.socket() for _ in range(count)]
    for each in sockets:
        each.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        each.bind(("127.0.0.1", 0))
        atexit.register(each.close)
    return [each.getsockname()[1] for each in sockets]


@contextlib.contextmanager
def running(*command, **options):
    with subprocess.Popen([str(part) for part in command], text=True, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def python(code, **options):
    return subprocess.run([sys.executable, "-c", code], text=True, capture_output=True, timeout=60, **options)
