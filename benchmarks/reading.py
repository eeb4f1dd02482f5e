"""Time `fastcf.read` on ML-1M, repeated under new user ids.

    python benchmarks/reading.py [peer] [spellings] [formats]

peer       15M rows from CSV to matrix, as a whole process, beside the Polars and SciPy of reading_peer.py
spellings  1M rows with dates, a field of two lines or aligned columns, beside a plain CSV
formats    10M rows in each layout and format
"""

import argparse
import compileall
import gzip
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import reading_peer
from common import heading, line, real

import fastcf
from fastcf.bench.workloads import timed

REPEATS = 5
# Unlike getrusage, this leaves out the memory of the process that started it.
PRINT_PEAK = "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"


def repeated(copies: int) -> pl.DataFrame:
    """In the order of the original file, which has each user's rows together."""
    ratings = real("ML-1M")
    frame = pl.DataFrame(ratings.to_arrow())[np.argsort(ratings.arrivals)]
    return pl.concat(frame.with_columns(pl.col("user") + len(ratings.users) * copy) for copy in range(copies))


def whole_process(code: str) -> tuple[float, float]:
    """The best (seconds, peak MB) of a new Python that runs `code`."""
    runs = []
    for _ in range(REPEATS):
        start = time.perf_counter()
        peak = subprocess.check_output([sys.executable, "-c", f"{code}; {PRINT_PEAK}"], cwd=Path(__file__).parent)
        runs.append((time.perf_counter() - start, int(peak) / 1024))
    return min(seconds for seconds, _ in runs), min(megabytes for _, megabytes in runs)


def require_same_result(path: Path, with_times: bool) -> None:
    ratings = fastcf.read(path, time_col=None if with_times else "none")
    matrix = ratings.matrix
    ours = [list(ratings.users), list(ratings.items), matrix.indptr, matrix.indices, matrix.data]
    ours += [ratings.times] if with_times else []
    if not all(np.array_equal(*pair) for pair in zip(ours, reading_peer.read(str(path), with_times), strict=True)):
        sys.exit(f"fastcf and the script disagree on {path.name}")


def peer(folder: Path) -> None:
    print(heading("15M rows", "fastcf", "Polars and SciPy", "Time", "Memory"))
    compileall.compile_dir(Path(fastcf.__file__).parent, quiet=1)  # as installing does, and did for the peers
    frame, path = repeated(15), folder / "ratings.csv"
    for order, rows in (("By user", frame), ("By time", frame.sort("time", maintain_order=True))):
        rows.write_csv(path)
        for with_times in (True, False):
            require_same_result(path, with_times)
            time_col = None if with_times else "none"
            ours = whole_process(f"import fastcf; fastcf.read({str(path)!r}, time_col={time_col!r})")
            theirs = whole_process(f"import reading_peer; reading_peer.read({str(path)!r}, {with_times})")
            figures = (f"{seconds:.2f} s, {megabytes:,.0f} MB" for seconds, megabytes in (ours, theirs))
            ratios = (f"{their / our:.1f}x" for our, their in zip(ours, theirs, strict=True))
            print(line([f"{order}, {'with' if with_times else 'without'} times", *figures, *ratios]), flush=True)


def spellings(folder: Path) -> None:
    print(heading("1M rows", "Time", "Against plain"))
    frame, row = repeated(1), pl.int_range(pl.len())
    frame = frame.with_columns(time=pl.col("time").min() + 60 * row)  # no date comes twice
    review = pl.when(row == len(frame) // 2).then(pl.lit("two\nlines")).otherwise(pl.lit("good"))
    aligned = frame.select(pl.all().cast(pl.String).str.pad_start(12))
    texts = {
        "Plain CSV": frame.write_csv(),
        "MM/DD/YYYY hh:mm:ss": frame.with_columns(pl.from_epoch("time").dt.strftime("%m/%d/%Y %T")).write_csv(),
        "One field of two lines": frame.with_columns(review=review).write_csv(),
        "Such a field in every row": frame.with_columns(review=pl.lit("two\nlines")).write_csv(),
        "Columns aligned with spaces": aligned.write_csv(separator=" ", quote_style="never"),
    }
    path, seconds = folder / "ratings.txt", []
    for name, text in texts.items():
        path.write_text(text)
        if not pl.DataFrame(fastcf.read(path).to_arrow()).equals(frame.sort("user", "item")):
            sys.exit(f"{name}: the ratings differ from those written")
        seconds.append(timed(partial(fastcf.read, path), 1.0)[0])
        print(line([name, f"{seconds[-1]:.3f} s", f"{seconds[-1] / seconds[0]:.1f}x"]), flush=True)


def written_formats(frame: pl.DataFrame, folder: Path) -> Iterator[tuple[str, Path, str]]:
    """Each (name, file, layout), written when it is asked for."""
    frame.write_csv(csv := folder / "ratings.csv")
    yield "CSV", csv, "table"
    (path := folder / "ratings.csv.gz").write_bytes(gzip.compress(csv.read_bytes(), 1))
    yield "gzip", path, "table"
    frame.write_parquet(path := folder / "ratings.parquet")
    yield "Parquet", path, "table"
    frame.write_ndjson(path := folder / "ratings.jsonl")
    yield "JSON Lines", path, "table"
    frame.with_columns(user=pl.format("u{}", "user"), item=pl.format("i{}", "item")).write_csv(csv)
    yield "Text ids", csv, "table"
    lists = frame.group_by("user", maintain_order=True).agg(pl.format("i{}", "item").str.join(",").alias("items"))
    lists.write_csv(csv, include_header=False, quote_style="never")
    yield "Lists", csv, "lists"
    lists.drop("user").write_csv(csv, include_header=False, quote_style="never")
    yield "Baskets", csv, "baskets"
    repeated(1).pivot("item", index="user", values="rating").write_csv(csv)
    yield "Matrix of 22M cells", csv, "matrix"


def formats(folder: Path) -> None:
    print(heading("Format", "Ratings", "Time"))
    for name, path, layout in written_formats(repeated(10), folder):
        read = partial(fastcf.read, path, layout=layout)
        print(line([name, f"{len(read()):,}", f"{timed(read, 1.0)[0]:.2f} s"]), flush=True)


def main() -> None:
    tables = {table.__name__: table for table in (peer, spellings, formats)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tables", nargs="*", default=list(tables))
    for name in parser.parse_args().tables:
        with tempfile.TemporaryDirectory() as folder:
            tables[name](Path(folder))


if __name__ == "__main__":
    main()
