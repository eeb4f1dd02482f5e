"""Splitting ratings, and judging a fitted model on the held-out part. A new score is a key in `scores`."""
