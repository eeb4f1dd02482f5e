"""Keeping the k best of many scores."""
