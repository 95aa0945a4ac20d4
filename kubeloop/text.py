"""Makes untrusted text safe to show: one line of bounded length, with no terminal control characters."""


def plain(text: str, limit: int = 512) -> str:
    """Escape control, direction and other unprintable characters, and cut to `limit` characters."""
    text = text[: limit + 1]
    if not text.isprintable():
        text = "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
    return text if len(text) <= limit else text[: limit - 3] + "..."
