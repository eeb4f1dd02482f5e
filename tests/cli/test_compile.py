"""`fastcf compile` leaves no kernel for later."""

import os
import re
import subprocess
import sys

import pytest

pytestmark = pytest.mark.slow

# A kernel is found by its type, so a new one needs no listing here.
COMPILE_AND_LIST_THE_UNREACHED = """
import gc, importlib, pkgutil
from numba.core.dispatcher import Dispatcher
import fastcf.kernels
from fastcf.cli.app import run

assert run(["compile"]) == 0
for module in pkgutil.walk_packages(fastcf.kernels.__path__, "fastcf.kernels."):
    importlib.import_module(module.name)
jitted = [each for each in gc.get_objects() if issubclass(type(each), Dispatcher)]
ours = [each for each in jitted if each.__module__.startswith("fastcf.")]
kernels = [each for each in ours if not each.targetoptions.get("no_cpython_wrapper")]
assert kernels
for kernel in kernels:
    if not kernel.signatures:
        print(kernel.__module__, kernel.__name__)
"""

# Each of these widths and kinds of value might give a kernel another signature.
OTHER_WORK_AFTER_THE_WORKLOAD = """
import fastcf
from fastcf import precompile
from fastcf.kernels import cache

for step in precompile.steps():
    step()
with cache.tallying() as tally:
    for values in ("stars", "counts", "continuous"):
        ratings = fastcf.generate(400, 300, 9000, values)
        fastcf.similarity(ratings, "pearson", k=1)
        for model in (fastcf.EASE(), fastcf.EASE(k=1, factors=1), fastcf.ALS(), fastcf.ALS(factors=1)):
            model.fit(ratings).recommend(n=1, exclude_seen=False)
print(tally.loaded + tally.saved)
"""


def python(*arguments, **environment):
    """A fresh process, in which no other test has loaded a kernel."""
    return subprocess.run([sys.executable, *arguments], env=os.environ | environment, capture_output=True, text=True)


@pytest.fixture(scope="module")
def compiled():
    done = python("-c", COMPILE_AND_LIST_THE_UNREACHED)
    assert done.returncode == 0, done.stderr
    return done


def test_the_workload_reaches_every_kernel(compiled):
    assert compiled.stdout == "", "add a step to fastcf/precompile.py that calls these kernels"


def test_other_shapes_and_values_need_no_other_signature(compiled):
    done = python("-c", OTHER_WORK_AFTER_THE_WORKLOAD)
    assert done.stdout == "0\n", done.stderr


def test_a_second_run_finds_all_that_the_first_one_left(compiled):
    built, found, folder = re.search(r"(\d+) built, (\d+) already there. The cache is (.+)", compiled.stderr).groups()
    total = int(built) + int(found)
    again = python("-m", "fastcf", "compile")
    assert again.stderr == f"Kernels: 0 built, {total} already there. The cache is {folder}\n"
    assert 0 < total <= len(os.listdir(folder))


def test_a_cache_that_cannot_be_written_is_an_error(tmp_path):
    (tmp_path / "file").touch()
    done = python("-m", "fastcf", "compile", "--quiet", NUMBA_CACHE_DIR=str(tmp_path / "file"))
    assert done.returncode == 2
    assert re.fullmatch(
        r"fastcf: error: cannot save kernels in .*: Not a directory; set NUMBA_CACHE_DIR .*\n", done.stderr
    )
