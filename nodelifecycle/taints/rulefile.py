"""Reads the rules file. Whatever is wrong with it is refused at start, in one line that begins `file:line`.

The YAML is composed but never constructed: every scalar stays the text that was typed, so `status: True` and
`value: 010` mean what they look like, and no tag runs anything.
"""

import difflib
import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import yaml
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError
from pydantic_core import ErrorDetails

from kubeloop.durations import parse_duration
from kubeloop.errors import Fatal
from kubeloop.objects import Taint
from kubeloop.text import plain
from nodelifecycle.settings import Rule
from nodelifecycle.taints.plan import OWNED_KEYS

_MOST_BYTES = 1_000_000
_MOST_RULES = 1000
_MOST_VALUES = 30 * _MOST_RULES
_DEEPEST = 8
_NAME = r"[A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?"
_KEY = rf"((?=[^/]{{1,253}}/)[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?{_NAME}"
_NO_BREAK_SPACE = "\N{NO-BREAK SPACE}".encode()
_NULL, _MERGE = "tag:yaml.org,2002:null", "tag:yaml.org,2002:merge"

_Place = tuple[str | int, ...]


class _Fault(Exception):
    def __init__(self, line: int, message: str) -> None:
        super().__init__(f"{line}: {message}")


def _one_of(*choices: str) -> AfterValidator:
    def check(text: str) -> str:
        for choice in choices:
            if text.strip().lower() == choice.lower():
                return choice
        raise ValueError(f"{text[:40]!r} is not allowed; write one of {', '.join(choices)}")

    return AfterValidator(check)


def _matching(pattern: str, cure: str) -> Callable[[str], str]:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text, re.ASCII):
            raise ValueError(f"{text[:40]!r} is not valid; {cure}")
        return text

    return check


def _unclaimed(key: str) -> str:
    if key in OWNED_KEYS:
        raise ValueError(f"{key} belongs to the node lifecycle controller; choose a key of your own")
    return key


def _seconds(value: object) -> float:
    if not isinstance(value, str) or not value:
        raise ValueError("it must be a duration, such as 90s")
    return parse_duration(value)


class _Model(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class _Taint(_Model):
    key: Annotated[
        str, AfterValidator(_matching(_KEY, "write a key such as example.com/broken")), AfterValidator(_unclaimed)
    ]
    value: Annotated[
        str, AfterValidator(_matching(f"({_NAME})?", "use up to 63 letters, digits, '-', '_' and '.'"))
    ] = ""
    effect: Annotated[str, _one_of("NoSchedule", "PreferNoSchedule", "NoExecute")]


class _Rule(_Model):
    condition: Annotated[
        str, AfterValidator(_matching(r"[!-~]{0,315}[A-Za-z0-9]", "write a type such as KernelDeadlock"))
    ]
    status: Annotated[str, _one_of("True", "False", "Unknown")]
    for_seconds: Annotated[float, BeforeValidator(_seconds), Field(alias="for")] = 0.0
    clear_after_seconds: Annotated[float, BeforeValidator(_seconds), Field(alias="clearAfter")] = 0.0
    taint: _Taint


class _File(_Model):
    rules: Annotated[list[_Rule], Field(max_length=_MOST_RULES)]


_KEYS_AT_DEPTH = {1: ["rules"], 3: ["condition", "status", "for", "clearAfter", "taint"], 4: ["key", "value", "effect"]}


class _Loader(yaml.SafeLoader):
    """Gives up as soon as the text is deeper or longer than any rules file, before that costs time or stack."""

    depth = values = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        self.depth += 1
        self.values += 1
        _check_size(self.depth, self.values, self.line + 1)
        node = super().compose_node(parent, index)
        self.depth -= 1
        return node

    def fetch_more_tokens(self) -> None:
        try:
            super().fetch_more_tokens()
        except (ValueError, OverflowError) as error:  # PyYAML lets these through, as for "\U00110000".
            raise _Fault(self.line + 1, "not valid YAML: an escape or a version is out of range; remove it") from error


class _Reader:
    """Turns YAML nodes into lists, dicts and strings, and remembers the line of each."""

    def __init__(self) -> None:
        self.lines: dict[_Place, int] = {}
        self._values = 0

    def read(self, node: yaml.Node, place: _Place = (), depth: int = 1) -> Any:
        self._values += 1
        _check_size(depth, self._values, _line(node))  # Again, now that aliases are being expanded.
        self.lines.setdefault(place, _line(node))
        if isinstance(node, yaml.SequenceNode):
            return [self.read(item, (*place, index), depth + 1) for index, item in enumerate(node.value)]
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, place, depth)
        return node.value

    def _mapping(self, node: yaml.MappingNode, place: _Place, depth: int) -> dict[str, Any]:
        own: dict[str, Any] = {}
        merged: list[yaml.Node] = []
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise _Fault(_line(key), "a key must be a plain word")
            if key.tag == _MERGE:
                merged += value.value if isinstance(value, yaml.SequenceNode) else [value]
            elif key.value in own:
                raise _Fault(_line(key), f"{key.value[:40]!r} appears twice; remove one, or start a new rule with '-'")
            else:
                self.lines.setdefault((*place, key.value), _line(key))
                own[key.value] = self.read(value, (*place, key.value), depth + 1)
        for source in merged:
            if not isinstance(source, yaml.MappingNode):
                raise _Fault(_line(source), "'<<' merges mappings only")
            own = self.read(source, place, depth + 1) | own
        return own

    def line_of(self, place: _Place) -> int:
        return next(self.lines[place[:n]] for n in range(len(place), -1, -1) if place[:n] in self.lines)


def load_rules(path: Path) -> tuple[Rule, ...]:
    try:
        with path.open("rb") as file:
            content = file.read(_MOST_BYTES + 1)
    except OSError as error:
        raise Fatal(f"cannot read {path}: {error.strerror}; check --rules") from error
    if len(content) > _MOST_BYTES:
        raise Fatal(f"{path} is over 1 MB, the limit for a rules file; check --rules")
    try:
        return _rules(_compose(content))
    except _Fault as fault:
        raise Fatal(f"{path}:{fault}") from fault


def _compose(content: bytes) -> yaml.Node:
    try:
        documents: list[yaml.Node] = [node for node in yaml.compose_all(content, _Loader) if node.tag != _NULL]
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        cause = plain(" ".join(filter(None, (error.context, error.problem))), 200)
        if _NO_BREAK_SPACE in content:
            line = content.partition(_NO_BREAK_SPACE)[0].count(b"\n") + 1
            raise _Fault(line, "not valid YAML, and this line has a no-break space; type an ordinary one") from error
        cure = "indent with spaces, not tabs" if "'\\t'" in cause else "check the indentation, brackets and quotes"
        raise _Fault(mark.line + 1 if mark else 1, f"not valid YAML: {cause}; {cure}") from error
    except yaml.reader.ReaderError as error:
        line = content[: error.position].count(b"\n") + 1
        raise _Fault(line, f"not text: {error.reason}; save the file as UTF-8") from error
    if not documents:
        raise _Fault(1, "the file is empty; for no rules, write 'rules: []'")
    if len(documents) > 1:
        raise _Fault(_line(documents[1]), "a second YAML document starts here; put every rule in one list")
    return documents[0]


def _rules(root: yaml.Node) -> tuple[Rule, ...]:
    reader = _Reader()
    try:
        parsed = _File.model_validate(reader.read(root))
    except ValidationError as error:
        # A misspelt key is also a missing one, and the misspelling is the better clue.
        first = min(error.errors(), key=lambda e: (e["type"] != "extra_forbidden", reader.line_of(e["loc"])))
        raise _Fault(reader.line_of(first["loc"]), _explain(first)) from error
    rules = tuple(
        Rule(rule.condition, rule.status, Taint(**dict(rule.taint)), rule.for_seconds, rule.clear_after_seconds)
        for rule in parsed.rules
    )
    values: dict[tuple[str, str], str] = {}
    for index, taint in enumerate(rule.taint for rule in rules):
        if values.setdefault((taint.key, taint.effect), taint.value) != taint.value:
            message = f"an earlier rule gives {taint.key}:{taint.effect} another value; use one value, or another key"
            raise _Fault(reader.line_of(("rules", index, "taint")), message)
    return rules


def _explain(error: ErrorDetails) -> str:
    place = error["loc"]
    name = "the file" if not place else "a rule" if isinstance(place[-1], int) else repr(place[-1][:40])
    match error["type"]:
        case "extra_forbidden":
            known = _KEYS_AT_DEPTH[len(place)]
            close = difflib.get_close_matches(str(place[-1])[:40].lower(), known, n=1)
            return f"unknown key {name}; " + (f"did you mean {close[0]!r}?" if close else f"use {', '.join(known)}")
        case "missing":
            return f"{name} is missing; add it"
        case "value_error":
            return f"{name}: {error['ctx']['error']}"
        case "model_type":
            return f"{name} must be a mapping with {', '.join(_KEYS_AT_DEPTH[len(place) + 1])}"
        case "list_type":
            return f"{name} must be a list; start each rule with '-', or write [] for none"
        case "too_long":
            return f"there are more than {_MOST_RULES} rules, which is the limit"
    return f"{name} must be one word; give it a value, or remove it"


def _check_size(depth: int, values: int, line: int) -> None:
    if depth > _DEEPEST:
        raise _Fault(line, "this is nested more deeply than any rule; check the indentation and aliases")
    if values > _MOST_VALUES:
        raise _Fault(line, f"this expands to more than {_MOST_RULES} rules could hold; use fewer rules or aliases")


def _line(node: yaml.Node) -> int:
    return node.start_mark.line + 1
