"""The errors that this package raises. Errors of the libraries underneath are converted to these."""

import msgspec


class Fatal(Exception):
    """The process cannot go on. The text is one line that names the cause and the cure."""


class Cause(msgspec.Struct, frozen=True):
    """One of a Status object's `details.causes`."""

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
        """Parse a Status object. For a watch's ERROR event, pass 0 as `status` to use the object's own code."""
        try:
            parsed = msgspec.json.decode(body, type=_Status)
        except (msgspec.DecodeError, RecursionError):
            return cls(status, "the answer was not a Kubernetes Status")
        return cls(status or parsed.code, parsed.message, parsed.details.causes if parsed.details else ())

    @property
    def is_unavailable(self) -> bool:
        """The API server did not answer, or is overloaded or failing. This says nothing about the object."""
        return self.status in (0, 429) or self.status >= 500

    @property
    def is_webhook_denial(self) -> bool:
        """An admission webhook denied the request. It chooses the HTTP status, which can be 403, 409 or 429 too."""
        return self.message.startswith("admission webhook ")

    @property
    def is_webhook_failure(self) -> bool:
        """The API server could not get an answer from an admission webhook."""
        return self.status == 500 and "failed calling webhook " in self.message

    @property
    def is_over_quota(self) -> bool:
        """A ResourceQuota refused the request. Only the message tells this 403 from a missing permission."""
        return self.status == 403 and " quota: " in self.message

    @property
    def is_version_too_large(self) -> bool:
        """The request named a resourceVersion that the API server has not reached."""
        return any(cause.reason == "ResourceVersionTooLarge" for cause in self.causes)


class Untrusted(ApiError):
    """The API server's certificate failed verification, so retrying will not help."""


class Withheld(ApiError):
    """A write was never sent: this process does not lead, etcd may have been restored, or its `guard` said no."""

    def __init__(self, message: str) -> None:
        super().__init__(0, message)
