"""A real cluster of two worker processes on loopback gives the local result."""

import os
import signal
import socket
import subprocess
import sys
from importlib import import_module

import pandas as pd
import pytest
from support import cases, fit_example, posix_only

import fastcf
from fastcf.cli.app import run
from fastcf.distributed import session
from fastcf.kernels import METRICS
from fastcf.runtime import progress

dd = pytest.importorskip("dask.dataframe")
distributed = pytest.importorskip("distributed")
LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
RATINGS = fastcf.generate(700, 90, 9000)


def assert_same(remote, local, exact=True):
    remote, local = remote.to_frame(), local.to_frame()
    if not exact:  # where values are rounded, neighbours that tie on paper may swap
        assert (remote.neighbor == local.neighbor).mean() > 0.97
        remote, local = (frame.iloc[:, [0, 2]] for frame in (remote, local))
    pd.testing.assert_frame_equal(remote, local, rtol=1e-5, atol=0)


def assert_metric_is_local(client, metric, between):
    options = {"metric": metric, "between": between, **dict.fromkeys(METRICS[metric].settings, 0.4)}
    exact = metric not in ("tfidf", "bm25", "rp3beta")
    assert_same(fastcf.similarity(RATINGS, client=client, **options), fastcf.similarity(RATINGS, **options), exact)


@pytest.mark.parametrize("metric", cases(METRICS, slow=set(METRICS) - {"adjusted_cosine", "rp3beta", "lift"}))
def test_every_metric_gives_the_local_result_between_items(client, metric):
    assert_metric_is_local(client, metric, "items")


@pytest.mark.parametrize("metric", ["bm25", "pearson_baseline"])
def test_metrics_that_weigh_by_the_whole_data_give_the_local_result_between_users(client, metric):
    assert_metric_is_local(client, metric, "users")


def test_sparse_data_chosen_ids_and_negative_scores(client):
    sparse = fastcf.generate(3000, 3000, 9000, "signed")
    for options in ({"k": 40, "min_score": -2}, {"ids": [900, 2, 900], "metric": "msd", "min_support": 1}):
        assert_same(fastcf.similarity(sparse, client=client, **options), fastcf.similarity(sparse, **options))


@pytest.mark.parametrize(
    ("between", "reading"),
    [("users", {}), ("items", {"duplicates": "first"}), ("items", {"duplicates": "sum", "min_rating": 5})],
)
def test_parts_follow_the_local_rules(client, messy, between, reading):
    client.run(lambda: vars(import_module("fastcf.distributed.reading")).update(_RATINGS_PER_SORT=700))
    parts, local = fastcf.Parts(messy, **reading), fastcf.read(messy, **reading)
    assert_same(fastcf.similarity(parts, between=between, client=client), fastcf.similarity(local, between=between))
    facts = ("users", "items", "ratings", "merged", "skipped", "columns")
    assert [getattr(parts.summary, fact) for fact in facts] == [getattr(local.summary, fact) for fact in facts]


def test_workers_write_the_parts_of_a_dask_frame(client, messy, tmp_path):
    frame, out = dd.from_pandas(pd.read_parquet(messy), npartitions=3), tmp_path / "out"
    count = fastcf.write_similarity(frame, out, client=client, metric="pearson")
    written = pd.read_parquet(out).sort_values("user", kind="stable", ignore_index=True)
    pd.testing.assert_frame_equal(written, fastcf.similarity(fastcf.read(messy), "pearson").to_frame())
    assert count == len(written) and os.listdir(tmp_path) == ["out"]
    with pytest.raises(ValueError, match="not an empty folder"):
        fastcf.write_similarity(frame, out, client=client)


@pytest.mark.parametrize("name", ["item-knn", "user-knn-explicit", "als", "popular"])
def test_batch_recommendations(client, name, tmp_path):
    model = fit_example(name)
    assert_same(model.recommend(client=client, exclude="i3"), model.recommend(exclude="i3"))
    assert model.write_recommendations(tmp_path / "out", client=client, n=3) == len(pd.read_parquet(tmp_path / "out"))


def test_rules_and_unknown_users_on_a_cluster(client, tmp_path):
    model = fit_example("ease")
    pairs = pd.DataFrame({"user": ["u7", "zed"] * 20, "item": [f"i{item}" for item in range(40)]})
    for rules in ({"candidates": pairs}, {"exclude": pairs}):
        ask = {"users": ["zed", "u7", "u2"], "unknown": "fallback", **rules}
        expected = model.recommend(**ask)
        assert_same(model.recommend(client=client, **ask), expected)
    assert model.write_recommendations(tmp_path / "out", client=client, **ask) == len(expected)


def test_a_failed_run_leaves_nothing(client, tmp_path):
    def fail_late(label, *_):
        if label == "Writing" and list(tmp_path.rglob("part-*")):
            raise OSError("disk full")

    with pytest.raises(OSError, match="disk full"), progress.watch(fail_late):
        fit_example("popular").write_recommendations(tmp_path / "out", client=client)
    assert os.listdir(tmp_path) == []


def test_the_command_line(client, messy, tmp_path, capsys):
    cluster = ["--scheduler", client.scheduler.address]
    for command in (["sim", str(messy), "--metric", "pearson"], ["recommend"]):
        assert run(command) == 0
        local = capsys.readouterr().out
        assert run([*command, *cluster]) == 0 and capsys.readouterr().out == local
        assert run([*command, *cluster, "-o", str(tmp_path / command[0])]) == 0
        assert len(pd.read_parquet(tmp_path / command[0])) == local.count("\n") - 1


def test_a_worker_without_fastcf_is_named(client):
    worker = [next(iter(client.nthreads()))]
    client.run(lambda: sys.modules.update(hidden=sys.modules.get("fastcf"), fastcf=None), workers=worker)
    try:
        with pytest.raises(ValueError, match=f"{worker[0]} has no fastcf"):
            fastcf.similarity(RATINGS, client=client)
    finally:
        client.run(lambda: sys.modules.update(fastcf=sys.modules.pop("hidden")), workers=worker)


def test_an_unreachable_scheduler_is_named(monkeypatch, capsys):
    monkeypatch.setattr(session, "CONNECT_SECONDS", 0.3)
    with socket.socket() as closed:  # ours, and not listening
        closed.bind(("127.0.0.1", 0))
        assert run(["sim", "--scheduler", f"127.0.0.1:{closed.getsockname()[1]}"]) == 2
    assert "no Dask scheduler answers" in capsys.readouterr().err


@pytest.mark.parametrize("stage", ["Sharding", "Comparing"])
@pytest.mark.slow
def test_a_worker_killed_in_mid_run_changes_nothing(client, messy, stage):
    client.wait_for_workers(2, timeout=60)
    victims = list(client.run(os.getpid).values())[:1]

    def kill(label, *_):
        if label == stage and victims:
            os.kill(victims.pop(), signal.SIGKILL)

    with progress.watch(kill):
        remote = fastcf.similarity(messy, "pearson_baseline", client=client)
    assert not victims
    assert_same(remote, fastcf.similarity(fastcf.read(messy), "pearson_baseline"))


@pytest.mark.slow
def test_an_empty_cluster_is_named_unless_it_adapts(monkeypatch):
    with (
        distributed.LocalCluster(
            n_workers=0, threads_per_worker=1, processes=False, protocol="tcp", **LOOPBACK
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        with monkeypatch.context() as patch, pytest.raises(ValueError, match="no workers"):
            patch.setattr(session, "_NO_WORKERS_SECONDS", 0)
            fastcf.similarity(RATINGS, client=client)
        cluster.adapt(minimum=0, maximum=2, interval="50ms")
        assert_same(fastcf.similarity(RATINGS, client=client), fastcf.similarity(RATINGS))


@posix_only
@pytest.mark.parametrize(("name", "stage"), [("SIGKILL", "Comparing"), ("SIGTERM", "Writing")])
@pytest.mark.slow
def test_a_lost_scheduler_is_one_line(tmp_path, name, stage):
    number = signal.Signals[name]
    serve = f"""
import signal, sys, time, distributed
signal.signal(signal.SIGTERM, lambda *_: sys.exit())
with distributed.LocalCluster(n_workers=1, processes=False, protocol="tcp", **{LOOPBACK}) as cluster:
    print(cluster.scheduler_address, flush=True)
    time.sleep(600)
"""
    command = """
import os, sys, time
from fastcf.cli import main
from fastcf.distributed import session

stage, pid, number = (sys.argv.pop() for _ in range(3))
wait = session.Session.wait

def lose_and_wait(self, futures, label):
    if label == stage:
        futures = [*futures, self.submit(time.sleep, 5)]  # so that the loss comes first
        os.kill(int(pid), int(number))
    wait(self, futures, label)

session.Session.wait, session.CONNECT_SECONDS = lose_and_wait, 1
main()
"""
    with subprocess.Popen([sys.executable, "-c", serve], stdout=subprocess.PIPE, text=True) as server:
        try:
            options = ["--scheduler", server.stdout.readline().strip(), "-q", "-o", tmp_path / "out"]
            arguments = [sys.executable, "-c", command, "sim", *options, str(int(number)), str(server.pid), stage]
            done = subprocess.run(arguments, capture_output=True, text=True)
        finally:
            server.kill()
    assert (done.returncode, done.stderr.count("\n")) == (2, 1) and "lost the connection" in done.stderr, done.stderr
    assert os.listdir(tmp_path) == []


ONE = {"user": [1, 2, 3], "item": [10, 10, 20], "rating": [4, 5, 3]}
OTHER = {"user": [1, 2, 3], "item": [20, 30, 30], "rating": [2, 1, 5]}
DATES = {"date": ["01/02/2020"] * 3}
AWKWARD_FOLDERS = {
    "ids as integers and floats": [ONE, OTHER | {"user": [1.0, 2.0, None]}],
    "ratings only later": [{"user": [1], "item": [1]}, OTHER],
    "a decimal comma in one part": [ONE | {"rating": ["1,250", "4", "2"]}, OTHER | {"rating": ["4,5", "1", "2"]}],
    "a comma that nothing settles": [ONE | {"rating": ["1,250", "4", "2"]}, OTHER],
    "two decimal marks": [ONE | {"rating": ["1.5", "4", "2"]}, OTHER | {"rating": ["4,5", "1", "2"]}],
    "day first in one part": [ONE | DATES, ONE | {"rating": [1, 2, 4], "date": ["13/01/2020"] * 3}],
    "dates that nothing settles": [ONE | DATES, ONE | DATES],
    "NA among integers": [ONE, OTHER | {"user": ["NA", "NA", "3"]}],
    "NA among words": [ONE | {"user": ["a", "a", "b"]}, OTHER | {"user": ["NA", "3", "3"]}],
    "grouped ids in one part": [ONE | {"user": [1, 2, 1234]}, OTHER | {"user": ["1,234", "2", "1"]}],
    "returns in another part": [ONE | {"qty": [2, 2, 2]}, ONE | {"qty": [-2, 1, 1]}],
    "errors in two parts": [ONE, OTHER | {"rating": ["x", "1", "2"]}, OTHER | {"rating": ["y", "1", "2"]}],
    "nothing but blanks": [ONE | {"user": [None] * 3}],
}


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
@pytest.mark.parametrize("name", AWKWARD_FOLDERS)
@pytest.mark.slow
def test_an_awkward_folder_gives_the_local_result_or_error(client, cli, tmp_path, name, suffix):
    for number, columns in enumerate(AWKWARD_FOLDERS[name]):
        getattr(pd.DataFrame(columns), f"to_{suffix}")(tmp_path / f"part-{number}.{suffix}", index=False)
    command = "sim", tmp_path, "--metric", "dot", "--dislike-below", "none"
    assert cli(*command, "--scheduler", client.scheduler.address) == cli(*command)
