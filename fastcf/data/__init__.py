"""Ratings and their ids: reading, writing, named data sets and generated ones."""
