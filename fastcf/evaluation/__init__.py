"""Train/test splits, and the metrics that score a model or its lists on the test part.

To add a metric, add a key to `hit_measures` or `error_measures` in `metrics.py`.
"""
