"""Models that also learn from a second domain."""
