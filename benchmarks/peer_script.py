"""What `fastcf sim RATINGS -k 50 -o OUT` replaces: a quick pandas and similaripy script for MovieLens."""

import sys

import pandas as pd
import similaripy
from scipy import sparse

source, out, threads = sys.argv[1:]
table = pd.read_csv(source, sep=":", header=None, usecols=[0, 2, 4])  # so that the C parser can take `::`
(rows, users), (columns, _) = (pd.factorize(table[column], sort=True) for column in (0, 2))
X = sparse.csr_matrix((table[4].to_numpy("float32"), (rows, columns)))
top = similaripy.cosine(X, k=51, verbose=False, num_threads=int(threads)).tocoo()
pairs = pd.DataFrame({"user": users[top.row], "neighbor": users[top.col], "score": top.data})
pairs[top.row != top.col].sort_values(["user", "score"], ascending=[True, False]).to_csv(out, index=False)
