"""`help` describes every public name, and each of its parameters."""

import inspect
import re
import subprocess
import sys

import pytest

import fastcf
from fastcf.data.ids import Ids
from fastcf.data.summary import Summary


def public():
    exported = [getattr(fastcf, name) for name in fastcf.__all__]
    for thing in filter(callable, [*exported, Ids, Summary]):
        yield thing
        if inspect.isclass(thing):
            members = (getattr(thing, name) for name in vars(thing) if not name.startswith("_"))
            yield from (member for member in members if inspect.isfunction(member) or inspect.ismethod(member))


def parameters(thing):
    if inspect.isclass(thing) and issubclass(thing, Exception):
        return []
    return [parameter for parameter in inspect.signature(thing).parameters.values() if parameter.name != "self"]


def entries(docstring):
    """What follows the colon for each name in a numpydoc line, such as `a, b : int, default 1`."""
    lines = re.findall(r"^([\w*]+(?:, \w+)*)(?: : (.*))?$", docstring, re.MULTILINE)
    return {name.lstrip("*"): kind for names, kind in lines for name in names.split(", ")}


@pytest.mark.parametrize("thing", list(public()), ids=lambda thing: thing.__qualname__)
def test_a_docstring_gives_each_parameter_and_its_default(thing):
    text = inspect.getdoc(thing)
    assert text
    for parameter in parameters(thing):
        if parameter.default is parameter.empty:
            assert re.search(rf"\b{parameter.name}\b", text), parameter.name
        else:
            assert re.search("default|optional", entries(text).get(parameter.name, "")), parameter.name


def test_the_named_types_import_nothing_heavy():
    script = "import sys, fastcf.types; assert not {'numpy', 'pyarrow', 'pandas', 'scipy'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)
