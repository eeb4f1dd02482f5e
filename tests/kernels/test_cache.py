"""A kernel cache that is damaged, or cannot be written, costs a compile and nothing else."""

import os
import subprocess
import sys

import numpy as np
import pytest
from support import posix_only

from fastcf.kernels import cache, jit


def double(x):
    return 2 * x


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "_FOLDER", tmp_path / "cache")
    monkeypatch.setattr(double, "__module__", cache.__name__)
    return tmp_path / "cache"


def compiles(value=21):
    """Whether a new process would have to compile."""
    seen = []
    with jit.on_compile(lambda: seen.append(True)):
        assert jit.kernel(double)(value) == 2 * value
    return bool(seen)


DAMAGE = {
    "empty": lambda content: b"",
    "cut short": lambda content: content[: len(content) // 2],
    "zeroed start": lambda content: bytes(512) + content[512:],
    "zeroed code": lambda content: content[:512] + bytes(512) + content[1024:],
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_file_is_compiled_again_and_healed(folder, damage):
    assert compiles()
    (path,) = folder.iterdir()
    path.write_bytes(DAMAGE[damage](path.read_bytes()))
    assert compiles() and not compiles()


def test_a_file_serves_only_its_own_signature_and_toolchain(folder, monkeypatch):
    assert compiles(1) and compiles(0.25)
    first, second = folder.iterdir()
    first.write_bytes(second.read_bytes())
    assert compiles(1) + compiles(0.25) == 1
    monkeypatch.setattr(cache, "_TOOLCHAIN", "another")
    assert compiles(1)


def test_what_the_source_hash_cannot_see_is_not_kept(folder, monkeypatch):
    def times(factor):
        def multiply(x):
            return factor * x

        multiply.__module__ = cache.__name__
        return jit.kernel(multiply)

    assert [times(factor)(1) for factor in (2, 3)] == [2, 3]
    monkeypatch.setattr(double, "__module__", "elsewhere")
    assert compiles() and not folder.exists()


def test_a_folder_that_cannot_be_made(folder):
    folder.touch()
    assert compiles() and compiles()


@posix_only
def test_a_write_that_fails_leaves_nothing(tmp_path):
    script = "from fastcf import kernels; print(kernels.pack([0], [0]).shape)"
    command = ["sh", "-c", 'ulimit -f 8; exec "$@"', "sh", sys.executable, "-B", "-c", script]
    done = subprocess.run(command, env={**os.environ, "NUMBA_CACHE_DIR": str(tmp_path)}, capture_output=True)
    assert (done.stdout, done.stderr) == (b"(1, 1)\n", b"")
    assert not list(tmp_path.rglob("*.nbc"))


def test_an_edit_or_a_move_in_a_subfolder_changes_the_hash(tmp_path):
    (tmp_path / "inner").mkdir()
    path, hashes = tmp_path / "inner/a.py", set()
    for text in ("x = 1", "x = 2"):
        path.write_text(text)
        hashes.add(cache.source_hash(tmp_path))
    path.rename(tmp_path / "a.py")
    assert len(hashes | {cache.source_hash(tmp_path)}) == 3


def test_numba_still_honours_the_flag_that_turns_reference_counts_off():
    with pytest.raises(Exception, match="NRT"):
        jit.kernel(lambda: np.empty(1))()
