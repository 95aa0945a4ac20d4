"""Asks a hook about one pod. It needs only a Snapshot and the API: no leader, no cache and no taint."""
