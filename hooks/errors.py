"""The errors that a hook's caller has to handle."""

_MAX_CHARACTERS = 300


class HookError(Exception):
    """A hook cannot be used, or gave no answer. A veto is an answer, never an error.

    The message is one short line that may go into a pod's condition and events. So it must hold no secret, nothing that
    the hook sent, and nothing that changes between tries, since each change is a write to the pod.
    """

    def __init__(self, cause: str) -> None:
        super().__init__(printable(cause, _MAX_CHARACTERS))


class NotReached(HookError):
    """The hook never saw this review, as when a plugin has no free thread. The failure policy ignores the try."""


def printable(text: str, limit: int) -> str:
    """Escape unprintable characters and cut to `limit`. Like `kubeloop.text.plain`, which `hooks` may not import."""
    line = "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text[: limit + 1])
    return line if len(line) <= limit else line[: limit - 3] + "..."
