"""The `node-lifecycle` process: heartbeats and conditions in, taints out."""
