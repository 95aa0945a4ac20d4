"""The errors that a hook's caller has to handle."""

_MAX_CHARACTERS = 300


class HookError(Exception):
    """A hook cannot be used, or gave no answer. A veto is an answer, never an error.

    The text is one short line that may go into a pod's condition and events. Whoever raises it keeps out secrets,
    anything that the hook sent, and whatever would change from one try to the next.
    """

    def __init__(self, cause: str) -> None:
        super().__init__(printable(cause, _MAX_CHARACTERS))


class NotReached(HookError):
    """The hook never saw this review, as when a plugin has no free thread. That says nothing about the pod."""


def printable(text: str, limit: int) -> str:
    """`text` as one line of at most `limit` characters, with nothing that a terminal would act on."""
    line = "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text[: limit + 1])
    return line if len(line) <= limit else line[: limit - 3] + "..."
