import csv
import io
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support import posix_only

from fastcf.cli import messages
from fastcf.cli.app import COMMANDS
from fastcf.kernels import METRICS
from fastcf.runtime import progress, progress_bar

SAMPLE = str(Path(__file__).parents[2] / "data/sample.csv")
FASTCF = [sys.executable, "-m", "fastcf"]


def test_a_pipe_gets_the_whole_csv_and_the_summary_stays_out_of_it(cli, tmp_path):
    status, out, err = cli("sim", SAMPLE, "-k", 2)
    assert status == 0 and out.startswith("user,neighbor,score\n") and "300 users" in err
    assert out.count("\n") == 601
    assert cli("sim", SAMPLE, "-k", 2, "-o", tmp_path / "o.csv", "--quiet") == (0, "", "")
    assert (tmp_path / "o.csv").read_text() == out


def test_the_demo_needs_no_file(cli):
    status, out, err = cli("sim", "--metric", "pearson", "--for", 1, "--for", 2)
    assert status == 0 and "demo" in err and out.startswith("user,neighbor,score,raw,support")
    assert {row["user"] for row in csv.DictReader(io.StringIO(out))} == {"1", "2"}


def test_set_reaches_the_metric(cli):
    tversky = cli("sim", SAMPLE, "--metric", "tversky", "--set", "alpha=0.5", "--set", "beta=0.5")
    assert tversky[:2] == cli("sim", SAMPLE, "--metric", "dice")[:2]


@pytest.mark.parametrize("command", ["", *COMMANDS])
@pytest.mark.parametrize("flag", ["--help", "-h"])
def test_help_shows_no_types(cli, command, flag):
    status, out, _ = cli(*command.split(), flag)
    assert status == 0 and out.count("Show every option") == 1
    assert re.findall(r"<[^>\n]*>|\b(?:BOOLEAN|INTEGER|FLOAT)\b", out) == []


def test_the_short_help_has_only_the_common_options_and_the_long_one_has_them_first(cli):
    short, whole = cli("recommend", "-h")[1], cli("recommend", "--help")[1]
    assert "--user " in short and "--sep" not in short
    assert whole.index("--user ") < whole.index("--where") < whole.index("--sep")


def test_help_names_every_metric(cli):
    text = cli("sim", "--help")[1]
    assert [name for name in METRICS if name not in text] == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing\x1b[2J.csv"], r"missing\x1b[2J.csv: cannot be read"),
        ([SAMPLE, "-o", SAMPLE], "it is the input"),
        ([SAMPLE, "-o", "out.xlsx"], ".parquet"),
        ([SAMPLE, "--for", "nobody"], "unknown user 'nobody'"),
        ([SAMPLE, "--rating-col", "none", "--metric", "pearson"], "cosine"),
        (["--metric", "person"], "pearson"),
        (["-k", "many"], "-k"),
        (["--set", "alpha"], "NAME=VALUE"),
        (["--set", "k=3"], "unknown argument 'k'"),
        (["--labels", "x"], "no DATA"),
        (["--wrong"], "--wrong"),
    ],
)
def test_bad_input_gives_one_line_and_status_2(cli, arguments, message):
    status, out, err = cli("sim", "--quiet", *arguments)
    assert (status, out, err.count("\n")) == (2, "", 1) and message in err


def test_empty_lists_come_with_a_reason(cli, tmp_path):
    (tmp_path / "r.csv").write_text("1,1,5\n2,2,5\n")
    status, out, err = cli("sim", tmp_path / "r.csv")
    assert (status, out) == (0, "user,neighbor,score\n")
    assert "2 of 2 lists are empty: the data has only 2 users" in err


@pytest.mark.parametrize("width", [41, 120])
def test_a_terminal_gets_a_screenful_with_support(terminal, width):
    lines = terminal("sim", "--between", "items", "-k", 3, width=width).splitlines()
    assert "support" in lines[2] and "Showing" in lines[-1] and len(lines) < 45
    assert max(map(len, lines[:-1])) <= width and re.search(r" 0\.\d{4} ", lines[4])


def test_labels_stay_text(cli, terminal, tmp_path):
    (tmp_path / "r.csv").write_text("user,item,name\n1,1,[red]x[/]\n1,2,\x1b]0;y\x07\n1,3,=SUM(A1)\n")
    arguments = "sim", tmp_path / "r.csv", "--between", "items", "--labels", "name"
    _, out, err = cli(*arguments)
    assert ",'=SUM(A1)" in out and "apostrophe before 4 cells" in err
    table = terminal(*arguments)
    assert "[red]x[/]" in table and r"\x1b]0;y\x07" in table and "\x1b" not in table


def test_long_work_shows_a_bar(capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setattr(progress_bar, "_SHOW_AFTER_SECONDS", -1)
    monkeypatch.setenv("TERM", "xterm")
    with messages.reporting(quiet=False):
        for done in range(4):
            progress.report("Comparing", done, 3)
    assert "Comparing" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "unwanted"),
    [
        (["--help"], {"numba", "pandas", "pyarrow"}),
        (["sim", SAMPLE, "--labels", "title", "--for", "7", "-o", os.devnull], {"pandas", "rich"}),
    ],
)
def test_start_up_imports_only_what_it_needs(arguments, unwanted):
    command = [sys.executable, "-X", "importtime", "-m", "fastcf", *arguments]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "typer" in imported and not imported & unwanted


def test_a_reader_that_leaves_early_is_no_error():
    with subprocess.Popen([*FASTCF, "sim", "-q"], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


@posix_only
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP"])
def test_an_interrupt_leaves_no_file_even_if_it_is_swallowed(tmp_path, name):
    number = signal.Signals[name]
    script = """
import contextlib, signal, time
import fastcf.cli
from fastcf.io.writing import atomic, atomic_folder

def stubborn(arguments):
    with atomic("out.csv"), atomic_folder("parts") as folder:
        (folder / "part-0.parquet").touch()
        with contextlib.suppress(KeyboardInterrupt):
            print(flush=True)
            for _ in range(600):  # a signal that comes just before one long sleep would wait for its end
                time.sleep(0.1)
        time.sleep(60)

signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
signal.signal(signal.SIGHUP, signal.SIG_DFL)  # and so does one under nohup
fastcf.cli.run = stubborn
fastcf.cli.main()
"""
    with subprocess.Popen([sys.executable, "-c", script], cwd=tmp_path, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.send_signal(number)
        assert process.wait() == 128 + number
    assert not list(tmp_path.iterdir())


def test_toy_story_s_neighbours(cli, real_data):
    folder = real_data / "ml-latest-small"
    options = "--between", "items", "--metric", "pearson", "--for", "Toy Story", "-k", 3
    out = cli("sim", folder / "ratings.csv", "--labels", folder / "movies.csv", *options)[1]
    names = [row["neighbor_label"] for row in csv.DictReader(io.StringIO(out))]
    assert names == ["Toy Story 2 (1999)", "Aladdin (1992)", "Finding Nemo (2003)"]
