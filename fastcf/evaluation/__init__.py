"""Splitting ratings, and scoring a fitted model on the held-out part."""
