"""`fastcf bench`: time fastcf against plain NumPy and a C++ baseline, on this machine."""

import json
from typing import Annotated

from typer import Argument, Exit, Option

from fastcf.cli.messages import note, print_error
from fastcf.cli.options import ReadingOptions, RunOptions, load_ratings
from fastcf.cli.output import print_table
lazy from fastcf.bench import baseline, workloads
lazy from fastcf.bench.workloads import duration
lazy from fastcf.data.generator import generate
lazy from fastcf.runtime.blocks import thread_count

_MOVIELENS_1M_SHAPE = (6040, 3706, 1_000_209)  # users, items and ratings


def bench(
    reading: ReadingOptions,
    running: RunOptions,
    data: Annotated[
        str | None, Argument(metavar="DATA", help="Ratings. Left out, generated ones of MovieLens 1M's shape.")
    ] = None,
    full: Annotated[bool, Option("--full", help="Give the C++ baseline every user: minutes, and gigabytes.")] = False,
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
) -> None:
    """Time fastcf against NumPy and C++ on this machine, and check that they agree.

    Example:
      fastcf bench
    """
    threads = thread_count(running.jobs)
    if data is None:
        ratings = generate(*_MOVIELENS_1M_SHAPE, seed=running.seed)
        note(f"No DATA given, so using {len(ratings):,} generated ratings of MovieLens 1M's shape.")
    else:
        ratings = load_ratings(data, reading)
    rows = [*workloads.timings(ratings, threads, note), baseline.timing(ratings, full, running.seed, threads, note)]
    rows.append(baseline.PUBLISHED)
    if as_json:
        results = [{**row._asdict(), "speedup": row.speedup} for row in rows]
        print(json.dumps({"generated": data is None, "threads": threads, "results": results}, indent=2))
    else:
        print_table(
            {
                "work": [row.work for row in rows],
                "fastcf": [duration(row.seconds) for row in rows],
                "against": [row.against for row in rows],
                "its time": [duration(row.their_seconds) for row in rows],
                "speed-up": [f"{row.speedup:,.1f}x" if row.speedup else "" for row in rows],
                "agree": [{True: "yes", False: "NO", None: ""}[row.agree] for row in rows],
            }
        )
    if any(row.agree is False for row in rows):
        print_error("some results disagree; please report this")
        raise Exit(1)
