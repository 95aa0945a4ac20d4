"""What `--dry-run` does in place of writing.

- `overlay`: keeps the writes in memory, and lays them over the real nodes in the cache.
- `comparison`: logs where the built-in controller, if one is running, acts differently.
"""
