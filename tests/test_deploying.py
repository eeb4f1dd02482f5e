"""The web app in docs/deploying.md, taken from the page and asked over HTTP on loopback."""

import shlex
import shutil
from pathlib import Path
from threading import Thread

import pytest
import requests
from support import blocks
from werkzeug.serving import make_server

import fastcf

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs/deploying.md"


@pytest.fixture
def command(cli, tmp_path, monkeypatch):
    """Run the page's line for a command, beside ratings whose ids are integers."""
    monkeypatch.chdir(tmp_path)
    shutil.copy(ROOT / "data/sample.csv", "ratings.csv")

    def command(name):
        (line,) = (block for block in blocks(PAGE, "sh") if block.startswith(f"fastcf {name} "))
        status, _, err = cli(*shlex.split(line)[1:])
        assert status == 0, err

    return command


@pytest.fixture
def get(command):
    command("fit")
    names = {"__name__": "app"}
    exec(blocks(PAGE, "python")[0], names)
    server = make_server("127.0.0.1", 0, names["app"], threaded=True)
    thread = Thread(target=server.serve_forever)
    thread.start()
    with requests.Session() as session:
        session.trust_env = False  # no proxy
        yield lambda path: session.get(f"http://127.0.0.1:{server.port}{path}", timeout=120)
    server.shutdown()
    thread.join()


def pairs(response):
    assert response.status_code == 200, response.text
    return [(row["item"], row["score"]) for row in response.json()]


def saved_list(user, n=10):
    return fastcf.load("model.npz").recommend(user, n).to_list()


def test_an_id_from_the_url_finds_the_user_with_that_integer_id(get):
    assert pairs(get("/recommend/23?n=3")) == saved_list(23, 3)


def test_strangers_get_one_fallback_list(get):
    fallback = pairs(get("/recommend/9999"))
    assert len(fallback) == 10 and fallback != saved_list(23)
    assert pairs(get("/recommend/ann")) == fallback
    assert pairs(get(f"/recommend/{10**30}")) == fallback


def test_bad_input_is_a_bad_request(get):
    response = get("/recommend/23?n=0")
    assert response.status_code == 400 and "at least 1" in response.json()["error"]


def test_the_app_follows_an_update_and_a_refit(get, command):
    fallback = pairs(get("/recommend/9999"))
    Path("today.csv").write_text("user,item,rating,time\n9999,15,5,1700000000\n9999,35,5,1700000001\n")
    command("update")
    assert pairs(get("/recommend/9999")) == saved_list(9999) != fallback
    command("fit")
    assert pairs(get("/recommend/9999")) == fallback
