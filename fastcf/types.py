"""Type aliases for the arguments of the public functions.

An alias that needs another library is a string, which only a type checker reads, so this module imports nothing heavy.
Use the aliases under `from __future__ import annotations`, because `"text"

None` fails at run time.
"""

import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

if TYPE_CHECKING:
    import dask.dataframe as dd
    import distributed
    import numpy as np
    import pandas as pd
    import polars as pl
    import pyarrow as pa
    from scipy import sparse

    from fastcf.data.ranking import Ranking
    from fastcf.data.ratings import Ratings
    from fastcf.distributed.reading import Parts
    from fastcf.io.side_tables import ListTable, PairTable
    from fastcf.kernels.sparse.csr import CSR

# The id of a user or an item, as results give it.
Id: TypeAlias = int | str
# One id as a caller gives it. If the data has labels, it may also be a label.
IdLike: TypeAlias = "Id | np.integer"
# One id or many: a list, a set, `Ids`, or a NumPy, pandas, Polars or Arrow column.
IdsLike: TypeAlias = "IdLike | Iterable[IdLike]"

Path: TypeAlias = str | os.PathLike
Frame: TypeAlias = "pd.DataFrame | pl.DataFrame | pa.Table"
SparseLike: TypeAlias = "CSR | sparse.spmatrix | sparse.sparray"
RatingsLike: TypeAlias = "Ratings | Frame | SparseLike"
# Recommendations from anywhere: a table or file has a user and an item in each row.
ListsLike: TypeAlias = "Ranking | Frame | Path | ListTable"
# A table or file with a user and an item in each row.
PairsLike: TypeAlias = "Ranking | Frame | Path | PairTable"
# One visitor's items, or `{item: rating}`; or a table of user, item, and perhaps rating and time.
VisitorsLike: TypeAlias = "IdsLike | Mapping[Id, float] | Frame | os.PathLike | PairTable"
# Names for items: a column of the data, a file or table of ids and names, or names by id.
LabelsLike: TypeAlias = "Path | Frame | pd.Series | Mapping[Any, str]"

Client: TypeAlias = "distributed.Client"
Future: TypeAlias = "distributed.Future"
# Ratings that workers read in parts, so that no one process holds them.
PartsSource: TypeAlias = "Path | dd.DataFrame"
PartsLike: TypeAlias = "Parts | PartsSource"

# A column's name, or its number counted from 1. None lets fastcf find the column.
ColumnChoice: TypeAlias = str | int | None
