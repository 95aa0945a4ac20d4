"""Logs, events, metrics and the leader's report. They follow from outcomes, and no decision depends on them."""
