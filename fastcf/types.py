"""Type aliases for the arguments of the public functions.

Python evaluates an alias only on demand, so this module imports nothing heavy.
"""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import dask.dataframe as dd
    import distributed
    import numpy as np
    import pandas as pd
    import polars as pl
    import pyarrow as pa
    from scipy import sparse

    from fastcf.data.item_table import ItemTable
    from fastcf.data.ranking import Ranking
    from fastcf.data.ratings import Ratings
    from fastcf.distributed.reading import Parts
    from fastcf.io.side_tables import ListTable, PairTable
    from fastcf.kernels.sparse.csr import CSR

# The id of a user or an item, as results give it.
type Id = int | str
# One id as a caller gives it. If the data has labels, it may also be a label.
type IdLike = Id | np.integer
# One id or many: a list, a set, `Ids`, or a NumPy, pandas, Polars or Arrow column.
type IdsLike = IdLike | Iterable[IdLike]

type Path = str | os.PathLike
type Frame = pd.DataFrame | pl.DataFrame | pa.Table
type SparseLike = CSR | sparse.spmatrix | sparse.sparray
type RatingsLike = Ratings | Frame | SparseLike
# Recommendations from anywhere: a table or file has a user and an item in each row.
type ListsLike = Ranking | Frame | Path | ListTable
# A table or file with a user and an item in each row.
type PairsLike = Ranking | Frame | Path | PairTable
# One visitor's items, or `{item: rating}`; or a table of user, item, and perhaps rating and time.
type VisitorsLike = IdsLike | Mapping[Id, float] | Frame | os.PathLike | PairTable
# Names for items: a column of the data, a file or table of ids and names, or names by id.
type LabelsLike = Path | Frame | pd.Series | Mapping[Any, str]

# A table of items: a file or a DataFrame with an id in each row, or an array with a vector in each row.
type ItemsLike = Path | Frame | np.ndarray | ItemTable
# One column's name or number, or several.
type ColumnsLike = str | int | Sequence[str | int] | None

type Client = distributed.Client
type Future = distributed.Future
# Ratings that workers read in parts, so that no one process holds them.
type PartsSource = Path | dd.DataFrame
type PartsLike = Parts | PartsSource

# A column's name, or its number counted from 1. None lets fastcf find the column.
type ColumnChoice = str | int | None
