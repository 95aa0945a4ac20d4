"""Parses the objects of lists and watches. One that fails is logged once and skipped, so it cannot block the rest."""

from collections.abc import AsyncIterator, Callable
from typing import Generic, TypeVar

import msgspec

from kubeloop.api import Page, decode
from kubeloop.errors import ApiError
from kubeloop.logs import Log
from kubeloop.nesting import at_any_depth

log = Log(__name__)

T = TypeVar("T")

_MAX_REPORTED = 1000


class Parser(Generic[T]):
    def __init__(self, parse: Callable[[msgspec.Raw], T], path: str) -> None:
        self._parse = parse
        self._path = path
        self._reported: set[str] = set()

    def __call__(self, raw: msgspec.Raw) -> T | None:
        try:
            return at_any_depth(self._parse, raw)
        except (ApiError, ValueError, OverflowError) as error:
            name = _name(raw)
            if name not in self._reported:
                if len(self._reported) >= _MAX_REPORTED:
                    self._reported.clear()
                self._reported.add(name)
                log.warning(
                    "leaving alone an object that cannot be understood", path=self._path, name=name, cause=error
                )
            return None

    async def collect(self, pages: AsyncIterator[Page], *, key: Callable[[T], str]) -> tuple[dict[str, T], int]:
        """Parse a whole list. Returns its objects by `key`, and its resourceVersion."""
        items: dict[str, T] = {}
        version = 0
        async for page in pages:
            version = page.metadata.version
            items.update((key(item), item) for item in map(self, page.items or ()) if item is not None)
        return items, version


def _name(raw: msgspec.Raw) -> str:
    try:
        metadata = decode(raw, _Named).metadata
    except ApiError:
        return "unknown"
    return f"{metadata.namespace}/{metadata.name}".lstrip("/")


class _Name(msgspec.Struct):
    """Less than `Identity`, so that an object can be named in the log even if its other metadata is malformed."""

    name: str = ""
    namespace: str = ""


class _Named(msgspec.Struct):
    metadata: _Name
