"""Choosing a model: the defaults, comparing models on the same splits, and tuning their settings."""
