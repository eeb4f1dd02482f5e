"""Splitting ratings, and judging a model or any lists on the held-out part. A new score is a key in `measures`."""
