import sys
from unittest.mock import Mock

import pytest

import fastcf
from fastcf.runtime import progress_bar
from fastcf.runtime.progress import report


@pytest.fixture
def no_wait(monkeypatch):
    monkeypatch.setattr(progress_bar, "_SHOW_AFTER_SECONDS", 0)


def as_terminal(monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")


def work(steps=4):
    for done in range(steps):
        report("Comparing", done, 3)


def test_a_terminal_gets_a_bar_only_within_the_block(capsys, monkeypatch, no_wait):
    as_terminal(monkeypatch)
    with fastcf.progress():
        work()
    out, err = capsys.readouterr()
    assert out == "" and "Comparing" in err
    work()
    assert capsys.readouterr().err == ""


def test_short_work_shows_nothing(capsys, monkeypatch):
    as_terminal(monkeypatch)
    with fastcf.progress():
        work()
    assert capsys.readouterr().err == ""


def test_a_log_gets_no_bar(capsys, no_wait):
    with fastcf.progress():
        work()
    assert capsys.readouterr().err == ""


def test_an_interrupt_gives_the_cursor_back(capsys, monkeypatch, no_wait):
    as_terminal(monkeypatch)
    with pytest.raises(KeyboardInterrupt), fastcf.progress():
        work(2)
        raise KeyboardInterrupt
    assert "\x1b[?25h" in capsys.readouterr().err


def test_a_notebook_gets_one_output_that_ends_empty(monkeypatch, no_wait):
    ipython = Mock()
    monkeypatch.setitem(sys.modules, "IPython", ipython)
    with fastcf.progress():
        work()
    ipython.display.display.assert_called_once()
    first, *_, last = (call.args[0]["text/html"] for call in ipython.display.display().update.call_args_list)
    assert first == 'Comparing <progress value="1" max="3"></progress> 33%' and last == ""
