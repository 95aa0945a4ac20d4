"""From heartbeats to conditions: finds silent nodes, marks them Unknown, and marks their pods not ready.

On every replica:
- `leases`: watches the nodes' Leases.
- `heartbeats`: when each node was last heard from.
- `observed_time`, `probe`: the clock that silence is measured on, which stops while the API server does not answer.

On the leader:
- `monitor`, `conditions`: checks every node each period, and the patch that marks one Unknown.
- `pod_marker`, `pods`: marks the pods of such a node not ready.
- `registration`: the events for a node that is new or deleted.
"""
