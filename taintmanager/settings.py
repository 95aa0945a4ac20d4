"""What the flags decide."""

from dataclasses import dataclass
from typing import Literal

from hooks.credentials import CredentialFiles


@dataclass(frozen=True, slots=True)
class HookSpec:
    """Whom to ask, and what to do when no answer comes. Exactly one of `url` and `plugin` is set."""

    url: str = ""
    plugin: str = ""
    format: Literal["review", "opa"] = "review"
    timeout: float = 10.0
    failure_policy: Literal["hold", "evict"] = "hold"
    secret_name: str = ""
    files: CredentialFiles | None = None

    @property
    def identity(self) -> tuple[str, ...]:
        """Who is asked, and as whom. An answer outlasts a change of the other fields."""
        return self.url, self.plugin, self.format, self.secret_name


@dataclass(frozen=True)
class Settings:
    hook: HookSpec | None = None
    settle_period: float = 90.0
    pod_selector: str = ""
    fast_eviction_fraction: float = 0.1
    pod_eviction_rate: float = 10.0
    forgotten_definitions: frozenset[str] = frozenset()
    """The UIDs of deleted EvictionPolicy definitions whose policies are to hold nothing."""
