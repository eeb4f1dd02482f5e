"""A kernel cache that is damaged, or cannot be written, costs a compile and nothing else."""

import ast
import os
import subprocess
import sys
from collections import namedtuple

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
    (path,) = folder.glob("*.nbc")
    path.write_bytes(DAMAGE[damage](path.read_bytes()))
    assert compiles() and not compiles()


def test_a_file_serves_only_its_own_signature_and_toolchain(folder, monkeypatch):
    assert compiles(1) and compiles(0.25)
    first, second = folder.glob("*.nbc")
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


SOURCES = {
    "p.constants": b"LIMIT = 1",
    "p.helper": b"from p import constants\ndef f():\n    return 'a'",
    "p.user": b"from p.helper import f",
    "p.late_user": b"def g():\n    import p.user",
    "p.other": b"x = 1",
}


@pytest.mark.parametrize(
    ("module", "source", "affected"),
    [
        ("constants", b"LIMIT = 1.0", {"constants", "helper", "user", "late_user"}),
        ("helper", b"from p import constants\ndef f():\n    return 'b'", {"helper", "user", "late_user"}),
        ("helper", b"'Docs.'\nfrom p import constants  # why\n\ndef f():\n    'Docs.'\n    return 'a'", set()),
        ("other", b"x = 2", {"other"}),
    ],
)
def test_an_edit_changes_the_fingerprints_of_just_the_modules_that_it_can_affect(module, source, affected):
    before, after = cache.fingerprints(SOURCES), cache.fingerprints(SOURCES | {f"p.{module}": source})
    assert {name.removeprefix("p.") for name in SOURCES if before[name] != after[name]} == affected


def test_a_kernel_is_compiled_again_when_its_fingerprint_changes(folder, monkeypatch):
    assert compiles() and not compiles()
    monkeypatch.setattr(cache, "_own_fingerprints", lambda: {cache.__name__: "edited"})
    assert compiles()


def width(box):
    return box.width


def test_a_named_tuple_whose_fields_moved_does_not_get_the_old_code(folder, monkeypatch):
    monkeypatch.setattr(width, "__module__", cache.__name__)
    for fields, expected in (("width height", 1), ("height width", 2)):
        assert jit.kernel(width)(namedtuple("Box", fields)(1, 2)) == expected


def test_kernels_take_nothing_through_a_package_s_own_file():
    """Fingerprints leave those files out, since `kernels/__init__.py` imports every kernel."""
    for name, source in cache._SOURCES.items():
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.ImportFrom) and node.module.startswith(("fastcf.kernels", "fastcf.runtime")):
                modules = {f"{node.module}.{alias.name}" for alias in node.names}
                assert node.module in cache._SOURCES or modules <= cache._SOURCES.keys(), name


def test_numba_still_honours_the_flag_that_turns_reference_counts_off():
    with pytest.raises(Exception, match="NRT"):
        jit.kernel(lambda: np.empty(1))()
