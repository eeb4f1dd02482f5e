"""Choosing among models: comparing them on the same splits, and drawing the result."""
