"""What people type, in the forms that kubectl takes. Each parser raises ValueError with the cause and the cure."""

import re
from typing import NamedTuple

from kubeloop.durations import format_duration, parse_duration
from kubeloop.objects import NOT_READY, OUT_OF_SERVICE, UNREACHABLE, Taint
from kubeloop.selectors import parse_selector
from kubeloop.text import plain
from taintmanager.overrides.parsing import LONGEST_SECONDS

_LABEL = r"[a-z0-9](?:[-a-z0-9]{0,61}[a-z0-9])?"
_SUBDOMAIN = r"[a-z0-9](?:[-a-z0-9.]{0,251}[a-z0-9])?"
_WORD = r"[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_POD = re.compile(rf"(?:(?:pods?|po)/|(?P<namespace>{_LABEL})/)?(?P<name>{_SUBDOMAIN})")
_NODE = re.compile(rf"(?:(?:nodes?|no)/)?(?P<name>{_SUBDOMAIN})")
_TAINT = re.compile(rf"(?P<key>(?:{_SUBDOMAIN}/)?{_WORD})(?:=(?P<value>{_WORD})?)?(?::(?P<effect>[A-Za-z]+))?")
_SHORT_KEYS = {key.partition("/")[2]: key for key in (NOT_READY, UNREACHABLE, OUT_OF_SERVICE)}
_LONGEST_REASON = 300


class PodName(NamedTuple):
    namespace: str | None
    name: str


def namespace_name(text: str) -> str:
    return _match(re.compile(_LABEL), text, "a namespace's name; use lower-case letters, digits and hyphens")[0]


def pod_name(text: str) -> PodName:
    match = _match(_POD, text, "a pod's name; write NAME or NAMESPACE/NAME")
    return PodName(match["namespace"], match["name"])


def node_name(text: str) -> str:
    return _match(_NODE, text, "a node's name; `kubectl get nodes` lists them")["name"]


def taint(text: str) -> Taint:
    match = _match(_TAINT, text, "a taint to add; write KEY, KEY=VALUE or KEY=VALUE:NoExecute")
    if (match["effect"] or "NoExecute").lower() != "noexecute":
        raise ValueError(f"only the effect NoExecute evicts pods, and this is {match['effect'][:40]}")
    return Taint(_SHORT_KEYS.get(match["key"], match["key"]), match["value"] or "", "NoExecute")


def node_selector(text: str) -> str:
    if not parse_selector(text):  # An unset variable in `-l "$ZONE"` must not mean every node.
        raise ValueError("it is empty; write it like topology.kubernetes.io/zone=a")
    return text.strip()


def reason(text: str) -> str:
    """As it is stored: one line, which is safe in `kubectl get` too."""
    line = plain(" ".join(text.split()), _LONGEST_REASON + 1)
    if len(line) > _LONGEST_REASON:
        raise ValueError(f"it may have at most {_LONGEST_REASON} characters")
    return line


def override_seconds(decision: str, text: str) -> float:
    seconds, longest = parse_duration(text), LONGEST_SECONDS[decision]
    if seconds > longest:
        raise ValueError(
            f"an EvictionOverride of the kind {decision} lasts at most {format_duration(longest)}, so that a "
            "forgotten one ends; use an EvictionPolicy for longer"
        )
    if seconds < 1:
        raise ValueError("it must be at least 1s")
    return seconds


def _match(pattern: re.Pattern[str], text: str, wanted: str) -> re.Match[str]:
    if match := pattern.fullmatch(text.strip()):
        return match
    raise ValueError(f"{text[:80]!r} is not {wanted}")
