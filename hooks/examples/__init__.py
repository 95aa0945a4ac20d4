"""Hooks to run as they are, or to copy. Each module's `review` is a whole policy."""
