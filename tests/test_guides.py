"""The guides run as they are written, and print what they show. `REWRITE_GUIDES=1 pytest` writes that output afresh."""

import io
import os
import re
import shlex
import shutil
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import pytest

from fastcf.cli.app import COMMANDS, run

ROOT = Path(__file__).parents[1]
GUIDES = [ROOT / "README.md", *sorted(ROOT.glob("docs/guides/*.md"))]
# A console block; or a Python block, with what it prints if that follows.
EXAMPLE = re.compile(
    r"^```console\n(.*?)^```\n|^```python\n(.*?)^```\n(\n```text\n.*?^```\n)?", re.DOTALL | re.MULTILINE
)


class Screen(io.StringIO):
    def isatty(self):
        return True


class Notes(io.TextIOBase):
    """Standard error, which shows on the same screen but draws no progress bar."""

    def __init__(self, screen):
        self.write = screen.write


@pytest.fixture(autouse=True)
def clone(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "data", tmp_path / "data", ignore=shutil.ignore_patterns("ml-*", "__pycache__"))
    monkeypatch.chdir(tmp_path)
    for name, value in {"COLUMNS": "116", "LINES": "30", "TERM": "xterm"}.items():
        monkeypatch.setenv(name, value)


def printed(work):
    with redirect_stdout(screen := Screen()), redirect_stderr(Notes(screen)):
        assert not work(), screen.getvalue()
    lines = re.sub(r"\x1b\[[01]m", "", screen.getvalue()).strip("\n").splitlines()
    return "".join(f"{line.rstrip()}\n" for line in lines if not line.startswith("Compiling kernels"))


def with_real_output(page):
    names = {}

    def rerun(example):
        console, python, _ = example.groups()
        if python:
            output = printed(lambda: exec(python, names))
            return f"```python\n{python}```\n" + (f"\n```text\n{output}```\n" if output else "")
        shown = ""
        for command in re.findall(r"^\$ ((?:.*\\\n)*.*\n)", console, re.MULTILINE):
            program, *arguments = shlex.split(command.replace("\\\n", " "), comments=True)
            if program == "head":
                count, file = arguments
                output = "".join(Path(file).read_text("utf-8").splitlines(keepends=True)[: -int(count)])
            else:
                output = printed(lambda arguments=arguments: run(arguments))
            shown += f"$ {command}{output}"
        return f"```console\n{shown}```\n"

    return EXAMPLE.sub(rerun, page)


def without_scores(text):
    """The last digits of a score depend on the processor."""
    return re.sub(r"\d\.\d+", "0.0", text)


@pytest.mark.parametrize("guide", GUIDES, ids=lambda guide: guide.stem)
def test_a_guide_prints_what_it_shows(guide):
    page = guide.read_text("utf-8")
    real = with_real_output(page)
    if os.environ.get("REWRITE_GUIDES"):
        guide.write_text(page := real, "utf-8")
    assert EXAMPLE.search(page) and without_scores(real) == without_scores(page)


def test_the_database_guide_gives_the_same_on_postgresql():
    if not (address := os.environ.get("FASTCF_TEST_POSTGRES")):
        pytest.skip("set FASTCF_TEST_POSTGRES to the address of a database whose tables may be replaced")
    page = (ROOT / "docs/guides/databases.md").read_text("utf-8").replace("sqlite:///shop.db", address)
    assert without_scores(with_real_output(page)) == without_scores(page) and not Path("shop.db").exists()


@pytest.mark.parametrize("name", COMMANDS)
def test_a_command_s_help_starts_with_examples_that_run(name, cli):
    examples = re.findall(r"^ +(fastcf \w+.*?) *$", cli(name, "-h")[1].partition("╭")[0], re.MULTILINE)
    assert examples
    if name in ("bench", "compile"):  # these are slow, and have tests of their own
        return
    cli("fit", "data/shop/orders.csv", "--items", "data/shop/products.csv", "--model", "ease", "-o", "shop.npz")
    for example in examples:
        status, _, notes = cli(*shlex.split(example)[1:])
        assert status == 0, f"{example}\n{notes}"
