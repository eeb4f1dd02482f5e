"""Running fastcf on a Dask cluster.

The ratings are cut into shards, each of which holds some whole rows (users or items) and stays on a worker.
`session` reaches the cluster, `reading` and `shards` make the shards, and `results` collects or writes the lists.
`similarity` compares shards. `recommend` fits a model (`als`, `item_knn`) to the shards of users in `histories`.
"""
