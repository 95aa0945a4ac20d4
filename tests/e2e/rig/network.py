"""A bridge that joins the machines to the control plane, in a network namespace with no route out."""

import socket
from dataclasses import dataclass
from pathlib import Path

from kubesandbox.controlplane import SERVICE_ADDRESS
from kubesandbox.errors import SandboxError
from tests.e2e.rig.host import run

GATEWAY = "10.200.0.1"
"""Where machines and pods reach a server that a test runs."""
_BRIDGE = "cluster"


def _ip(command: str, *, inside: int | None = None) -> None:
    run(*(["nsenter", f"--target={inside}", "--net"] if inside else []), "ip", *command.split())


@dataclass(frozen=True)
class Link:
    """One machine's cable and addresses."""

    number: int

    @property
    def address(self) -> str:
        return f"10.200.0.{10 + self.number}"

    @property
    def pod_range(self) -> str:
        return f"10.244.{self.number}.0/24"

    @property
    def _port(self) -> str:
        return f"machine{self.number}"

    def plug(self, pid: int) -> None:
        """Connect the network namespace of this process."""
        # A fixed MAC address keeps the neighbours' ARP entries right after a reboot.
        _ip(f"link add {self._port} type veth peer name eth0 address 02:00:00:00:01:{self.number:02x} netns {pid}")
        _ip(f"link set {self._port} master {_BRIDGE} up")
        _ip("link set lo up", inside=pid)
        _ip("link set eth0 up", inside=pid)
        _ip(f"address add {self.address}/24 dev eth0", inside=pid)
        _ip(f"route add default via {GATEWAY}", inside=pid)
        _ip(f"route replace {self.pod_range} via {self.address}")

    def unplug(self) -> None:
        _ip(f"link delete {self._port}")

    def set_up(self, is_up: bool) -> None:
        _ip(f"link set {self._port} {'up' if is_up else 'down'}")


class Network:
    """The bridge also has the address of the Service `kubernetes`, so pods need no kube-proxy to reach the API."""

    def __init__(self) -> None:
        if run("ip", "route", "show") or _BRIDGE in dict(socket.if_nameindex()).values():
            raise SandboxError("a cluster of machines needs an empty network namespace: start it through `make e2e`")
        _ip("link set lo up")
        _ip(f"link add {_BRIDGE} address 02:00:00:00:00:01 up type bridge")
        _ip(f"address add {GATEWAY}/24 dev {_BRIDGE}")
        _ip(f"address add {SERVICE_ADDRESS}/32 dev {_BRIDGE}")
        Path("/proc/sys/net/ipv4/ip_forward").write_text("1")  # Of this namespace only. It routes between pods.

    def close(self) -> None:
        _ip(f"link delete {_BRIDGE}")
