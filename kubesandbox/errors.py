"""The one error that the sandbox's commands print as a line, without a traceback."""


class SandboxError(Exception):
    """Something the user can cure. The message names the cause and the cure."""
