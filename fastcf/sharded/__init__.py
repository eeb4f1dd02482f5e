"""Fitting a model to ratings that stay in shards on a cluster. Each step is the model's own, run on a shard."""
