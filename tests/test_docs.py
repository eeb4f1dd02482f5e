"""The manual's examples run."""

import re
import shlex
import shutil
from pathlib import Path

import pandas as pd
import pytest
from support import blocks

import fastcf
from fastcf.kernels import METRICS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "CONTRIBUTING.md", ROOT / "data/README.md", *sorted(ROOT.glob("docs/*.md"))]  # see also test_guides.py


def case(page):
    starts_a_cluster = page.name == "scaling.md"
    return pytest.param(page, id=page.name, marks=[pytest.mark.slow] if starts_a_cluster else [])


@pytest.fixture
def files(tmp_path, monkeypatch):
    """The files that the examples name, made from the sample."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "data", "data", ignore=shutil.ignore_patterns("ml-*", "__pycache__"))
    shutil.copy("data/items.csv", ".")
    Path("supplier.csv").write_text("code,name\nA1,Enchantd Quest\nA2,Garden hose\n")
    frame = pd.read_csv("data/sample.csv").query("user <= 100")
    tables = {"ratings": frame.drop(frame.index[::7]), "pairs": frame[["user", "item"]], "test": frame[::7]}
    for name, table in (tables | {"music": frame[frame.item % 2 == 1], "books": frame[frame.item % 2 == 0]}).items():
        table.to_csv(f"{name}.csv", index=False)
    frame[::7].to_csv("today.csv", index=False)
    fastcf.Popular().fit(tables["ratings"]).save("model.npz")
    Path("baskets.csv").write_text("tea,jam,bread\ntea,jam\nbread\n")
    Path("stock.txt").write_text("15\n35\n36\n")
    Path("offers.csv").write_text("user,item\n23,15\n23,37\n42,38\n")
    Path("visits.csv").write_text("user,item\nann,15\nann,35\nbo,36\n")
    Path("parts").mkdir()
    frame.to_parquet("parts/0.parquet")


@pytest.mark.parametrize("page", [case(page) for page in PAGES if blocks(page, "python")])
def test_python_examples(page, files):
    names = {"__name__": "__main__"}
    for block in blocks(page, "python"):
        exec(compile(block, page.name, "exec"), names)
    assert "fastcf" in names or "kernels" in names


@pytest.mark.parametrize("page", [case(page) for page in PAGES])
def test_commands(page, files, cli, request):
    for line in "".join(blocks(page, "sh")).splitlines():
        if line.startswith("fastcf ") and not re.search(r"bench|tcp://", line):
            arguments = shlex.split(line, comments=True)[1:]
            if "ml-1m" in arguments:  # tests download nothing
                arguments[arguments.index("ml-1m")] = request.getfixturevalue("real_data") / "ml-1m/ratings.dat"
            status, _, err = cli(*arguments)
            assert status == 0, f"{line}\n{err}"


def test_every_public_name_is_in_the_reference_and_every_metric_has_its_formula():
    listed = re.findall(r"^::: fastcf\.(\w+)", (ROOT / "docs/reference.md").read_text("utf-8"), re.MULTILINE)
    assert set(listed) == set(fastcf.__all__) - {"reference"}
    assert all(f"| `{name}` |" in (ROOT / "docs/metrics.md").read_text("utf-8") for name in METRICS)
