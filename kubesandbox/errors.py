"""The one error that the sandbox's commands print as a line, without a traceback."""


class SandboxError(Exception):
    """An error that the user can fix. The message says what went wrong and what to do."""
