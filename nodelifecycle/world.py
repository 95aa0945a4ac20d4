"""What a replica knows, leading or not. It outlives each term, so a standby takes over with warm records."""

from kubeloop.runtime import Runtime
from nodelifecycle.fleet import Fleet
from nodelifecycle.heartbeats import Heartbeats
from nodelifecycle.metrics import Metrics
from nodelifecycle.nodes import Node
from nodelifecycle.rules import Matches
from nodelifecycle.settings import Settings
from nodelifecycle.shadow import Shadow
from nodelifecycle.sight import Sight


class World:
    def __init__(self, runtime: Runtime, settings: Settings) -> None:
        self.settings = settings
        self.api = runtime.api
        self.clock = runtime.clock
        self.events = runtime.events
        self.dry_run = runtime.options.dry_run
        self.metrics = Metrics(runtime.registry)
        self.sight = Sight(settings.node_monitor_grace_period, self.clock.now())
        self.heartbeats = Heartbeats(settings, self.sight)
        self.matches = Matches(settings.rules)
        self.shadow = Shadow(self.clock, self.heartbeats, self.metrics, settings) if self.dry_run else None
        self.fleet = Fleet(runtime.api, self.shadow)
        self.fleet.listeners.append(self._note_node)

    def _note_node(self, old: Node | None, new: Node | None) -> None:
        now = self.clock.now()
        self.heartbeats.note_node(old, new, now=now, wall=self.clock.wall())
        self.matches.note_node(old, new, now=now, after_gap=self._may_have_skipped_versions(old, new))

    def _may_have_skipped_versions(self, old: Node | None, new: Node | None) -> bool:
        """A list skips versions, and so does a read that is ahead of the watch. Our taint patches skip none."""
        watched = self.fleet.informer.items.get(new.name) if new else None
        was_read = old and new and watched and new.version > watched.version and new.conditions != old.conditions
        return self.fleet.informer.relisting or bool(was_read)
