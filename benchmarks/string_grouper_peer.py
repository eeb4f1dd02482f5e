"""string_grouper, for matching.py: `python string_grouper_peer.py FOLDER THREADS`. It needs no fastcf.

The folder has names.txt and the files of abt-buy. This prints the seconds to pair up the names, the number of pairs,
and the share of abt's products whose first match is right.
"""

import json
import sys
import time
from pathlib import Path

import pandas as pd
from string_grouper import match_strings

folder, threads = Path(sys.argv[1]), int(sys.argv[2])
abt, buy, truth = (pd.read_csv(folder / f"{name}.csv") for name in ("abt", "buy", "matches"))
found = match_strings(abt.name, buy.name, min_similarity=0.001, number_of_processes=threads)
first = found.sort_values("similarity", kind="stable").groupby("left_index").right_index.last()
right = (first.reindex(truth.abt).to_numpy() == truth.buy).mean()
names = pd.Series((folder / "names.txt").read_text().splitlines())
start = time.perf_counter()
pairs = match_strings(names, min_similarity=0.8, number_of_processes=threads)
print(json.dumps([time.perf_counter() - start, int((pairs.left_index != pairs.right_index).sum()), right]))
