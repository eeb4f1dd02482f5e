"""Answering a call such as `recommend`: from ids and rules to queries, and from a scorer's scores to lists."""
