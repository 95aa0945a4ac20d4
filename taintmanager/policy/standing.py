"""What the leader knows of each policy, for its status."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Standing:
    generation: int
    problem: str
    """Why the policy cannot be used, such as a missing Secret. Empty if it can."""
    has_hook: bool
    hook_healthy: bool | None
    """Whether the hook's latest try ended in an answer. None before the first."""
    hook_error: str
    held: int
    evicted: int
    """Since this term of leadership began."""
