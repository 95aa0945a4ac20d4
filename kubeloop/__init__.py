"""What both controllers need: API access, watches, queues, election, events and probes."""
