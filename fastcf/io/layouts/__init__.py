"""Step 3 of reading: from a parsed part to raw columns of user, item, rating and time.

A layout is asked for and never guessed. One that does not fit is refused, with the name of one that would.
"""

from fastcf.io.layouts.lists import from_baskets, from_lists
from fastcf.io.layouts.matrix import from_matrix
from fastcf.io.layouts.table import from_table

LAYOUTS = {"table": from_table, "matrix": from_matrix, "lists": from_lists, "baskets": from_baskets}
