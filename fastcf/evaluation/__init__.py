"""Splitting ratings, scoring a model on the held-out part, and comparing models."""
