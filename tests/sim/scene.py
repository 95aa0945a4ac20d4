"""What the moves of one story share: the cluster, the dice, the replicas, the hook's mood and the faults under way."""

from collections import Counter

from hooks import HookError, approve, veto
from kubeloop.election import Timing
from kubesandbox.chaos import cast
from kubesandbox.chaos.record import EVICTOR, TAINTER
from nodelifecycle.settings import Settings as TainterSettings
from taintmanager.settings import HookSpec, Settings
from tests.sim.standins import HANG, Slow
from tests.sim.witness import Witness

NODES = ("a", "b", "c")
PODS = ("db-0", "db-1", "db-2", "web-0", "web-1", "web-2")
STORM_SECONDS = 14
SETTLE_SECONDS = 4
TIMING = Timing(lease_duration=4, renew_deadline=3.5, retry_period=2)


class Scene:
    def __init__(self, sim, dice, theme):
        self.theme = theme
        self.sim = sim
        self.dice = dice
        self.lines = []
        self.counts = Counter()
        self.is_calm = False
        self.hook_trouble = None
        self.faults = []
        """The faults that are under way."""
        failure_policy = dice.choice(["hold"] * 4 + ["evict"])
        hook = HookSpec(url="http://hook.invalid", timeout=4, failure_policy=failure_policy)
        self.settings = Settings(hook=hook, settle_period=SETTLE_SECONDS)
        # Heartbeats and probes cost the most, so they are slow where no story depends on them.
        grace = 8 if TAINTER in theme.paired else 40
        sim.kubelets.heartbeat_seconds = grace / 3.2
        period = 1 if "flip_readiness" in theme.weights else grace / 4
        self.tainter_settings = TainterSettings(period, grace, node_eviction_rate=2)
        self.witness = Witness(sim, grace, SETTLE_SECONDS, evicts_on_hook_failure=failure_policy == "evict")
        self.record = self.witness.record
        self.replicas = {EVICTOR: [], TAINTER: []}
        self.slowest_link = dice.choice([0.002, 0.02, 0.2])
        self.tell(f"theme {theme.name!r}, hook failure policy {failure_policy}, links up to {self.slowest_link}s")

    def tell(self, text, kind=None):
        self.lines.append((self.sim.now, text))
        if kind:
            self.counts[kind] += 1

    def for_a_while(self, repair, what, seconds=None):
        def end():
            self.faults.remove(what)
            self.tell(f"over: {what}")
            repair()

        self.faults.append(what)
        usual = self.dice.choice([0.5, 2, 5, 8, 15]) * self.dice.uniform(0.9, 1.2)
        self.sim.network.later(seconds or min(usual, max(0.5, STORM_SECONDS + 6 - self.sim.now)), end)

    def answer(self, review):
        is_approved = cast.approves(review.pod.labels, review.group and review.group.ready)
        opinion = approve() if is_approved else veto("no", retry_after_seconds=3)
        match None if self.is_calm else self.hook_trouble:
            case "slow":
                return Slow(self.dice.uniform(0, 3.9), opinion)
            case "fickle":
                return veto("not now", retry_after_seconds=1)
            case "failing":
                return HookError("status 500")
            case "hanging":
                return HANG
        return opinion

    def start(self, executable):
        skew = self.dice.choice([0, 0, 0, 0.4, -0.4, 0.9, -0.9, 30, -3600])
        options = {"timing": TIMING, "skew": skew, "leader_elect": executable in self.theme.paired}
        if executable == EVICTOR:
            replica = self.sim.start_taint_manager(self.settings, **options)
        else:
            replica = self.sim.start_node_lifecycle(self.tainter_settings, **options)
        replica.link.latency = lambda: self.slowest_link * self.dice.random() ** 3
        self.replicas[executable].append(replica)
        self.record.fresh_starts.append((replica.identity, self.sim.now))
        self.tell(f"start {replica.identity}, its clock off by {skew}s")
