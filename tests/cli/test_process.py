"""The command as a process whose streams are closed, or which cannot start a thread."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from support import posix_only

pytestmark = posix_only
SAMPLE = Path(__file__).parents[2] / "data/sample.csv"
SIM = ["-m", "fastcf", "sim", SAMPLE, "-k", "1"]


def shell(script, *arguments, **options):
    """Run Python with `arguments` as the "$@" of a shell script."""
    command = ["sh", "-c", script, "sh", sys.executable, *arguments]
    return subprocess.run(command, text=True, **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options})


@pytest.mark.parametrize("arguments", [[*SIM, "-q"], [*SIM, "-q", "-o", "/dev/stdout"], ["-m", "fastcf", "--version"]])
def test_results_for_a_closed_stdout_are_an_error(arguments):
    done = shell('"$@" >&-', *arguments)
    assert (done.returncode, done.stderr) == (2, "fastcf: error: standard output is closed; name a file with -o\n")


@pytest.mark.parametrize("redirect", ["2>&-", ""])
def test_a_closed_stderr_changes_no_result(redirect):
    reader, writer = os.pipe()
    os.close(reader)
    done = shell(f'"$@" {redirect}', *SIM, stderr=writer)
    os.close(writer)
    assert done.returncode == 0 and done.stdout.startswith("user,neighbor,score\n") and done.stdout.count("\n") == 301


def test_no_file_takes_the_number_of_a_closed_stream(tmp_path):
    script = """
import contextlib, os
import fastcf.cli

def noisy(arguments):
    with open("out.csv", "w"):
        for descriptor in range(3):
            with contextlib.suppress(OSError):
                os.write(descriptor, b"a library's warning")
    return 0

fastcf.cli.run = noisy
fastcf.cli.main()
"""
    assert shell('"$@" <&- >&- 2>&-', "-c", script, cwd=tmp_path).returncode == 0
    assert (tmp_path / "out.csv").read_text() == ""


@pytest.mark.skipif(sys.platform != "linux", reason="needs a stack limit that sets each thread's size")
@pytest.mark.parametrize("data", [[], [SAMPLE]])
def test_no_room_for_a_thread_is_one_line(tmp_path, data):
    limits = "ulimit -s 9000000 && ulimit -v 8000000"  # a stack is larger than all the memory
    done = shell(f'{limits} && "$@"', "-m", "fastcf", "sim", *data, "-q", "-o", tmp_path / "out.csv")
    assert (done.returncode, done.stderr.count("\n")) == (2, 1) and "thread" in done.stderr, done.stderr
    assert not list(tmp_path.iterdir())
