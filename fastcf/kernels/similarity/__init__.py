"""Comparing rows. A new metric is a row of `metrics.METRICS`; `engine` picks a strategy and runs it."""
