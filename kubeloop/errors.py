"""The errors that leave this package. Those of the libraries underneath do not."""

import msgspec


class Fatal(Exception):
    """The process cannot go on. The text is one line that names the cause and the cure."""


class Cause(msgspec.Struct, frozen=True):
    reason: str = ""
    message: str = ""


class _Details(msgspec.Struct):
    causes: tuple[Cause, ...] = ()


class _Status(msgspec.Struct):
    code: int = 0
    message: str = ""
    details: _Details | None = None


class ApiError(Exception):
    """A request failed. With `status` 0 no answer came, so a write may or may not have happened."""

    def __init__(self, status: int, message: str, causes: tuple[Cause, ...] = ()) -> None:
        super().__init__(f"{message} (HTTP {status})" if status else message)
        self.status = status
        self.message = message
        self.causes = causes

    @classmethod
    def from_body(cls, status: int, body: bytes) -> "ApiError":
        """Read a Status object. An error inside a watch has no HTTP status of its own: pass 0."""
        try:
            parsed = msgspec.json.decode(body, type=_Status)
        except (msgspec.DecodeError, RecursionError):
            return cls(status, "the answer was not a Kubernetes Status")
        return cls(status or parsed.code, parsed.message, parsed.details.causes if parsed.details else ())

    @property
    def is_unavailable(self) -> bool:
        """The server did not answer, or could not serve us. It says nothing about the object."""
        return self.status in (0, 429) or self.status >= 500

    @property
    def is_webhook_denial(self) -> bool:
        """An admission webhook said no. It chooses the status, so that can be 403, 409 or 429 as well."""
        return self.message.startswith("admission webhook ")

    @property
    def is_over_quota(self) -> bool:
        """A ResourceQuota refuses with 403, as a missing permission does."""
        return self.status == 403 and " quota: " in self.message

    @property
    def is_version_too_large(self) -> bool:
        return any(cause.reason == "ResourceVersionTooLarge" for cause in self.causes)


class Untrusted(ApiError):
    """The server's certificate failed verification, which waiting will not cure."""


class Withheld(ApiError):
    """A write was never sent, because we no longer lead or its caller's guard said no."""

    def __init__(self, message: str) -> None:
        super().__init__(0, message)
