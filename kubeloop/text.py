"""Other people's text, made safe to show: one bounded line with nothing that a terminal would act on."""


def plain(text: str, limit: int = 512) -> str:
    """Escape control, direction and other unprintable characters, and cut to `limit` characters."""
    text = text[: limit + 1]
    if not text.isprintable():
        text = "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
    return text if len(text) <= limit else text[: limit - 3] + "..."
