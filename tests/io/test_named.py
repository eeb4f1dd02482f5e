import hashlib
import threading
import zipfile
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

import fastcf
from fastcf.errors import InputError
from fastcf.io import datasets


@pytest.fixture
def faults():
    """How the server fails its next requests: an HTTP status, or "cut" for half a body."""
    return []


@pytest.fixture
def served(tmp_path, monkeypatch, faults):
    """A small stand-in for ml-1m.zip on a loopback server: the (zip, function that stops the server)."""
    (tmp_path / "site").mkdir()
    path = tmp_path / "site/ml-1m.zip"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("ml-1m/ratings.dat", "1::7::5::100\n2::7::3::200\n")
        archive.writestr("ml-1m/movies.dat", "7::Café: Encore (1999)::Drama\n".encode("latin-1"))

    class Handler(SimpleHTTPRequestHandler):
        def do_GET(self):
            if not faults:
                super().do_GET()
            elif (fault := faults.pop(0)) == "cut":
                with self.send_head() as file:
                    self.wfile.write(file.read(100))
            else:
                self.send_error(fault)

    server = HTTPServer(("127.0.0.1", 0), partial(Handler, directory=path.parent))
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    digest = hashlib.sha256(path.read_bytes()).hexdigest()
    monkeypatch.setitem(datasets.DATA_SETS, "ml-1m", datasets.DATA_SETS["ml-1m"]._replace(hash=digest))
    monkeypatch.setattr(datasets, "BASE_URL", f"http://127.0.0.1:{server.server_port}/")
    monkeypatch.setenv("FASTCF_DOWNLOADS", str(tmp_path / "downloads"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("time.sleep", lambda _: None)
    monkeypatch.chdir(tmp_path)

    def stop():
        server.shutdown()
        server.server_close()

    yield path, stop
    stop()


def test_a_data_set_downloads_once_and_has_its_titles(served):
    assert fastcf.read("ml-1m").items.name(0) == "Café: Encore (1999)"
    served[1]()
    assert len(fastcf.read("ml-1m")) == 2


def test_offline_the_message_says_where_the_zip_goes(served, tmp_path):
    path, stop = served
    stop()
    with pytest.raises(InputError, match="by hand") as error:
        fastcf.read("ml-1m")
    path.rename(str(error.value).partition("save it as ")[2])
    assert len(fastcf.read("ml-1m")) == 2


def test_a_download_with_the_wrong_hash_is_not_kept(served, tmp_path):
    served[0].write_bytes(b"something else")
    with pytest.raises(InputError, match="wrong hash"):
        fastcf.read("ml-1m")
    assert not list((tmp_path / "downloads").iterdir())


def test_a_download_is_tried_again(served, faults):
    faults += ["cut", 503]
    assert len(fastcf.read("ml-1m")) == 2 and not faults


@pytest.mark.parametrize(("fault", "cause"), [(503, "HTTP 503 Service Unavailable"), ("cut", "cut short")])
def test_a_download_that_keeps_failing_says_how(served, faults, tmp_path, fault, cause):
    faults += [fault] * 3
    with pytest.raises(InputError, match=cause):
        fastcf.read("ml-1m")
    assert not faults and not list((tmp_path / "downloads").iterdir())
