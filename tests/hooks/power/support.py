"""Fence agents, fake and real, and a power service around them."""

import contextlib
import re
import shlex
import signal
import sys
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path

from hooks.credentials import CredentialFiles
from hooks.power.client import PowerClient
from hooks.power.config import load
from hooks.power.limiter import Limiter
from hooks.power.models import PowerNode, PowerRequest
from hooks.power.service import PowerService, serving
from kubesandbox.binaries import cached_package
from tests.e2e.rig.programs import _unpack

PASSWORD = "hunter2"
ON, OFF = "echo 'Status: ON'", "echo 'Status: OFF'; exit 2"

_BMC = ("ip", "username", "password", "plug", "systems_uri", "action")


def fake_agent(folder, script=ON, name="fence_redfish", parameters=_BMC):
    """An agent that runs `script` with its input in $input and its address in $ip. It adds the input to NAME.log."""
    declared = "".join(f'<parameter name="{each}"/>' for each in parameters)
    actions = "".join(f'<action name="{each}"/>' for each in ("on", "off", "reboot", "status"))
    body = f"""
        input=$(cat)
        if [ "$input" = action=metadata ]; then echo '<agent>{declared}{actions}</agent>'; exit; fi
        printf '%s\\n\\n' "$input" >>"$0.log"
        ip=${{input#*ip=}}; ip=${{ip%%[!0-9.]*}}
        {script}
    """
    return executable(folder / name, body)


def runs(agent):
    """The lines of input of each run of a fake agent."""
    log = agent.with_name(f"{agent.name}.log")
    return [run.splitlines() for run in log.read_text().split("\n\n")[:-1]] if log.exists() else []


def real_agent(folder, name):
    """Debian's agent, run by this environment's Python."""
    usr = cached_package("fence-agents", "fence-agents through APT", partial(_unpack, "fence-agents")) / "usr"
    command = shlex.join(["env", f"PYTHONPATH={usr / 'share/fence'}", sys.executable, str(usr / "sbin" / name)])
    return executable(folder / name, f'exec {command} "$@"')


def executable(path, script):
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    return path


def config(count=1, node=""):
    """A file with the nodes n1, n2..., whose addresses are 127.0.0.1, 127.0.0.2..."""
    shared = f"{{username: admin, password: {PASSWORD}, systems_uri: /Systems/1}}"
    nodes = "".join(f"  n{n}: {{parameters: {{ip: 127.0.0.{n}}}, {node}}}\n" for n in range(1, count + 1))
    return f"defaults:\n  agent: fence_redfish\n  parameters: {shared}\nnodes:\n{nodes}"


def loaded(folder, text):
    (folder / "power.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return load(folder / "power.yaml")


def request(name="n1", action="status", seconds=60, provider_id=""):
    node = PowerNode(name=name, uid="uid", provider_id=provider_id)
    return PowerRequest(action=action, not_after=datetime.now(UTC) + timedelta(seconds=seconds), node=node)


@contextlib.asynccontextmanager
async def served(machines, *, timeout=60, limiter=None, files=None):
    """Yields a client of a service on loopback, with the service's `url` on it."""
    service = PowerService(machines, limiter or Limiter(8), timeout=timeout)
    async with (
        serving(service, "127.0.0.1", 0, files or CredentialFiles()) as url,
        contextlib.aclosing(PowerClient(url, timeout=100)) as client,
    ):
        client.url = url
        yield client


def is_running(pid):
    """Whether a process can still act. One that got SIGKILL cannot, though the kernel lists it for a moment more."""
    try:
        status = Path(f"/proc/{pid}/status").read_text()
    except (FileNotFoundError, ProcessLookupError):
        return False
    pending_signals = int(re.search(r"ShdPnd:\s+(\w+)", status)[1], 16)
    return "State:\tZ" not in status and not pending_signals & (1 << (signal.SIGKILL - 1))
