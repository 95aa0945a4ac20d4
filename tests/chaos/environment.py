"""The cluster of a chaos run: its nodes, the controllers' replicas, their hook, and the evidence that they leave."""

import json
import re
import shutil
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass
from itertools import count
from pathlib import Path
from random import Random

from kubesandbox import hookserver
from kubesandbox.api import Json
from kubesandbox.cluster import Cluster
from kubesandbox.hookserver import HookServer, Reply
from kubesandbox.processes import Service
from kubesandbox.proxy import Proxy
from taintmanager.policy.crd import definition
from tests.chaos import evidence, history
from tests.oracle import generators
from tests.oracle.record import EVICTOR, Answer, Record

NODES = ("a", "b", "c", "d", "e")
SPARE = "spare"
"""A node that is never broken or tainted, so that the zone is never wholly down."""
_GRACE_SECONDS = 6
_SETTLE_SECONDS = 6
_HOOK_SECONDS = 3
_VETO_SECONDS = 3
_ELECTION = ("--leader-elect-lease-duration=5s", "--leader-elect-renew-deadline=4s", "--leader-elect-retry-period=1s")


@dataclass(eq=False)
class Replica:
    executable: str
    user: str
    process: Service
    link: Proxy
    hook: HookServer | None
    has_fault: bool = False


class Environment:
    def __init__(self, cluster: Cluster, changes: history.History) -> None:
        self.cluster = cluster
        self.history = changes
        self.fault_log = evidence.FaultLog(_GRACE_SECONDS, _SETTLE_SECONDS)
        self.replicas: list[Replica] = []
        self.counts: Counter[str] = Counter()
        self.lines: list[str] = []
        self.hook_trouble: str | None = None
        self.hook_asked = threading.Event()
        self.last_review: Json | None = None
        self._serials = count(1)
        self._hook_rng = Random(0)
        cluster.create(definition())
        self.kubelets = cluster.kubelets(*NODES, SPARE, heartbeat_seconds=1)

    def log(self, text: str, kind: str = "") -> None:
        self.lines.append(f"{time.time():.3f}  {text}")
        if kind:
            self.counts[kind] += 1

    def start(self, executable: str, link: Proxy | None = None) -> Replica:
        """Start a replica with its own user and hook server, so that the logs show which replica did what."""
        user, link, hook = f"{executable}-{next(self._serials)}", link or self.cluster.proxy(), None
        if executable == EVICTOR:
            hook = self.cluster.hook(lambda review: self._answer(user, review))
            flags = [f"--hook-url={hook.url}", f"--hook-timeout={_HOOK_SECONDS}s"]
            flags += [f"--settle-period={_SETTLE_SECONDS}s"]
        else:
            flags = [f"--node-monitor-grace-period={_GRACE_SECONDS}s", "--node-monitor-period=1s"]
            flags += ["--node-eviction-rate=2"]
        self.log(f"start {user}")
        self.fault_log.fresh_starts.append((user, time.time()))
        process = self.cluster.start(executable, *flags, *_ELECTION, user=user, proxy=link)
        self.replicas.append(Replica(executable, user, process, link, hook))
        return self.replicas[-1]

    def remove(self, replica: Replica) -> None:
        replica.process.kill()
        self.replicas.remove(replica)
        if replica.hook:
            replica.hook.close()

    def leader(self, executable: str) -> str | None:
        """The user that holds the Lease. It is read from the audit log, since the API server may be down."""
        writes = self.cluster.audit(name=executable, resource="leases")
        leases = [each.response for each in writes if each.is_write and each.succeeded and each.response]
        return self._users().get(leases[-1]["spec"].get("holderIdentity")) if leases else None

    def _users(self) -> dict[str, str]:
        """Each replica's user, by identity. The Lease cannot tell: in a handover, others than its holder write it."""
        return {
            identity: each.name
            for each in self.cluster.processes
            for identity in re.findall(r"caches are loaded identity=(\S+)", each.logs())
        }

    def record(self) -> Record:
        until, revision = time.time(), self.history.catch_up()
        time.sleep(0.2)  # An audit entry is written just after its change.
        changes = [change for change in self.history.changes if change.revision <= revision]
        return evidence.record_of(changes, self.cluster.audit(), self._users(), self.fault_log, until)

    def keep_evidence(self) -> Path:
        """Copy the logs, but no credentials, to a folder that outlasts the cluster."""
        folder = Path(tempfile.mkdtemp(prefix="taint-chaos-"))
        for log in self.cluster.folder.glob("*.log"):
            shutil.copy(log, folder)
        (folder / "story.txt").write_text("\n".join(self.lines) + "\n")
        (folder / "fault-log.json").write_text(json.dumps(asdict(self.fault_log), default=sorted))
        (folder / "changes.jsonl").write_text("".join(f"{json.dumps(each)}\n" for each in self.history.changes))
        return folder

    def _answer(self, user: str, review: Json) -> Reply:
        trouble, pod, group = self.hook_trouble, review["pod"], review["group"]
        delay = self._hook_rng.uniform(0, _HOOK_SECONDS - 0.5) if trouble == "slow" else 0
        if trouble in ("failing", "hanging"):
            decision, reply = "failure", Reply(status=500, delay=_HOOK_SECONDS + 1 if trouble == "hanging" else 0)
        elif trouble != "fickle" and generators.approves(pod["labels"], pod["annotations"], group and group["ready"]):
            decision, reply = "approve", hookserver.approve(delay=delay)
        else:
            decision, reply = "veto", hookserver.veto(retry_after=_VETO_SECONDS)
        now = time.time()
        answer = Answer(user, now, now + reply.delay, decision, pod["uid"], pod["labels"], _VETO_SECONDS)
        self.fault_log.answers.append(answer)
        self.last_review = review
        self.hook_asked.set()
        return reply


@contextmanager
def environment() -> Iterator[Environment]:
    cluster = Cluster(
        audit=True,
        audit_policy=evidence.AUDIT_POLICY,
        apiserver_flags=history.APISERVER_FLAGS,
        etcd_flags=["--unsafe-no-fsync=false"],  # A killed etcd must keep every write that it has acknowledged.
    )
    with cluster, closing(history.History(cluster)) as changes:
        yield Environment(cluster, changes)
