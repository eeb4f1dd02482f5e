"""The k-core filter, which drops users and items until all that remain have enough ratings."""

import numpy as np

from fastcf.kernels.sparse.csr import CSR

OUTSIDE_CORE = "rating whose user or item has too few"  # what the summary calls a rating that the k-core drops


def k_core(matrix: CSR, least_of_user: int, least_of_item: int) -> tuple[np.ndarray, np.ndarray]:
    """Return two boolean masks: the users and the items that remain in the k-core.

    Counting only ratings among those that remain, each user has at least `least_of_user` ratings, and each item has at
    least `least_of_item`.
    """
    users, items = matrix.entry_rows(), matrix.indices
    while True:  # dropping a user may leave an item short, and so on
        user_stays = np.bincount(users, minlength=matrix.shape[0]) >= least_of_user
        item_stays = np.bincount(items, minlength=matrix.shape[1]) >= least_of_item
        keep = user_stays[users] & item_stays[items]
        if keep.all():
            return user_stays, item_stays
        users, items = users[keep], items[keep]
