"""A second API server on a control plane's etcd, whose link to etcd can fail, and a load balancer for the two."""

import asyncio
import contextlib
import itertools
import re
import ssl
import threading

import httpx
import psutil

from kubesandbox.waiting import wait_for

_REQUEST_LINE = re.compile(rb"[A-Z]+ (\S+) HTTP/1\.1\r\n")


class _Listener:
    """Serves each connection with `relay`, on a thread of its own."""

    def __init__(self, serving=None):
        self._tasks = set()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._server = self._call(asyncio.start_server(self._accept, "127.0.0.1", 0, ssl=serving))
        self.port = self._server.sockets[0].getsockname()[1]

    def close(self):
        self._call(self._hang_up())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _call(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    def _accept(self, reader, writer):
        async def serve():
            with contextlib.suppress(OSError), contextlib.ExitStack() as cleanup:
                cleanup.callback(writer.transport.abort)
                await self.relay(reader, writer, cleanup)

        if self._server.is_serving():
            self._tasks.add(asyncio.create_task(serve()))
        else:  # Its TLS handshake was under way when we hung up.
            writer.transport.abort()

    async def _hang_up(self):
        self._server.close()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _pass_back(self, source, sink, cleanup):
        cleanup.callback(asyncio.create_task(self._pump(source, sink)).cancel)

    async def _pump(self, source, sink):
        with contextlib.suppress(OSError):
            while chunk := await source.read(1 << 16):
                sink.write(chunk)
        sink.close()


class _EtcdLink(_Listener):
    def __init__(self, socket_path):
        self._socket_path = socket_path
        self._is_stalled = False
        super().__init__()

    def stall(self):
        """Drop all data from now on, as a firewall would."""
        self._is_stalled = True

    def reset(self):
        """Break every connection, and refuse new ones."""
        self._call(self._hang_up())

    async def relay(self, reader, writer, cleanup):
        from_etcd, to_etcd = await asyncio.open_unix_connection(self._socket_path)
        cleanup.callback(to_etcd.transport.abort)
        self._pass_back(from_etcd, writer, cleanup)
        await self._pump(reader, to_etcd)

    async def _pump(self, source, sink):
        with contextlib.suppress(OSError):
            while chunk := await source.read(1 << 16):
                if not self._is_stalled:
                    sink.write(chunk)


@contextlib.contextmanager
def second_server(cluster):
    """Yields its port, and its link to etcd."""
    port = cluster.workspace.free_port()
    with contextlib.closing(_EtcdLink(str(cluster.folder / "etcd.sock:0"))) as link:
        replaced = "--etcd-servers=", "--secure-port=", "--audit-"
        command = [word for word in psutil.Process(cluster.apiserver.pid).cmdline() if not word.startswith(replaced)]
        command += [f"--etcd-servers=http://127.0.0.1:{link.port}", f"--secure-port={port}"]
        process, _ = cluster.workspace.spawn("second-apiserver", command, env={}, cwd=cluster.folder)

        def is_ready():
            with contextlib.suppress(httpx.TransportError):
                return cluster.api.http.get(f"https://127.0.0.1:{port}/readyz").is_success

        try:
            wait_for(is_ready, "the second API server", timeout=120, interval=0.2)
            yield port, link
        finally:
            process.kill()
            process.wait()


class Balancer(_Listener):
    """Until `pin`, it sends each request to the port that `route(path)` gives, which sets the scene.

    From then on it acts as a TCP balancer with no health check: a connection stays with its server.
    """

    def __init__(self, cluster, route):
        self._trust = cluster.trust
        self._route = route
        self._new_ports = None
        serving = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        serving.load_cert_chain(cluster.certificate, cluster.key)
        super().__init__(serving)
        self.url = f"https://127.0.0.1:{self.port}"

    def pin(self, *new_ports):
        """New connections go to these ports in turn."""
        self._new_ports = itertools.cycle(new_ports)

    async def relay(self, reader, writer, cleanup):
        port, upstreams = None, {}
        while chunk := await reader.read(1 << 16):
            if self._new_ports:
                port = port or next(self._new_ports)
            elif line := _REQUEST_LINE.match(chunk):
                port = self._route(line[1].decode())
            if port not in upstreams:
                from_server, upstreams[port] = await asyncio.open_connection("127.0.0.1", port, ssl=self._trust)
                cleanup.callback(upstreams[port].transport.abort)
                self._pass_back(from_server, writer, cleanup)
            upstreams[port].write(chunk)
