"""Records on an S3 server and an HTTP server, both started here on loopback."""

import http.server
import pickle
import re
import sys
import threading

import ase.io
import MDAnalysis as mda
import numpy as np
import pytest
import s3fs
import xarray
from click.testing import CliRunner
from generators import water
from moto.server import ThreadedMotoServer
from plain_zarr import files_in

import molrec_bridge as mrec
import molrec_bridge.mdanalysis
from molrec_bridge.cli import main

FRAMES, ATOMS, SECRET = 200, 2000, "hunter2hunter2"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    for name in ("a.mrec", "a.mrec.zip"):
        with mrec.open(folder / name, "w", units="metal") as record:
            record.trajectory.extend(water(n, ATOMS) for n in range(FRAMES))
    return folder


@pytest.fixture
def server(folder, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    data = (folder / "a.mrec.zip").read_bytes()

    class Ranges(http.server.BaseHTTPRequestHandler):
        def log_message(self, *_):
            pass

        def do_HEAD(self):
            self.answer(200 if "a.mrec.zip" in self.path else 404, len(data))

        def do_GET(self):
            asked = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
            body = (
                data[int(asked[1]) : int(asked[2]) + 1]
                if asked and served.fault != "whole"
                else data
            )
            body = body[:-9] if served.fault == "short" else body
            served.lengths.append(len(body))
            self.answer(
                500 if served.fault == "error" else 206 if "a.mrec.zip" in self.path else 404,
                len(body),
            )
            self.wfile.write(body[: len(body) // 2] if served.fault == "dropped" else body)

        def answer(self, status, length):
            self.send_response(503 if served.fault == "down" else status)
            self.send_header("Content-Length", str(length))
            self.end_headers()

    served = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Ranges)
    served.handle_error = lambda *_: None
    served.fault, served.lengths, served.size = None, [], len(data)
    served.url = f"http://127.0.0.1:{served.server_port}/a.mrec.zip"
    threading.Thread(target=served.serve_forever, args=(0.01,), daemon=True).start()
    yield served
    served.shutdown()
    served.server_close()


@pytest.fixture(scope="module")
def s3(folder):
    moto = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    moto.start()
    options = {
        "key": "testing",
        "secret": SECRET,
        "endpoint_url": "http://{}:{}".format(*moto.get_host_and_port()),
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_DEFAULT_REGION", "us-east-1")
        patch.setenv("no_proxy", "127.0.0.1")
        system = s3fs.S3FileSystem(**options)
        system.mkdir("runs")
        system.pipe({f"runs/{key}": data for key, data in files_in(folder).items()})
        yield options
    moto.stop()


def test_http_fetches_only_what_is_needed_and_reads_ahead(server):
    trajectory = mrec.open(server.url).trajectory
    assert trajectory[150] == water(150, ATOMS)
    assert sum(server.lengths) < server.size / 20
    server.lengths.clear()
    assert list(trajectory) == [water(n, ATOMS) for n in range(FRAMES)]
    assert len(server.lengths) < FRAMES / 5
    assert sum(server.lengths) < 1.5 * server.size


@pytest.mark.parametrize("fault", ["error", "short", "dropped", "whole"])
def test_a_bad_response_is_an_error_and_not_the_end(server, fault):
    trajectory = mda.Universe(server.url).trajectory
    server.fault = fault
    with pytest.raises(mrec.StorageError, match="a.mrec.zip"):
        for _ in trajectory:
            pass
    server.fault = None
    assert trajectory[100].positions[0, 0] == 100 / 8


def test_a_server_that_is_down_is_not_a_missing_record(server):
    with pytest.raises(mrec.RecordNotFoundError):
        mrec.open(server.url.replace("a.mrec", "b.mrec"))
    server.fault = "down"
    with pytest.raises(mrec.StorageError, match="503"):
        mrec.open(server.url)


def test_credentials_stay_out_of_messages_and_provenance(server, tmp_path):
    url = server.url.replace("://", f"://me:{SECRET}@") + f"?token={SECRET}"
    mrec.convert(url, tmp_path / "a.mrec", frames=":2")
    assert not [name for name, data in files_in(tmp_path).items() if SECRET.encode() in data]
    record = mrec.open(url)
    shown = [repr(record), record._repr_html_(), repr(record.trajectory)]
    shown += [repr(mda.Universe(url).trajectory), CliRunner().invoke(main, ["info", url]).output]
    server.fault = "error"
    with pytest.raises(mrec.StorageError) as caught:
        record.trajectory[99]
    shown += [
        str(caught.getrepr(style="short")),
        CliRunner().invoke(main, ["convert", url, str(tmp_path / "a.xyz")]).output,
    ]
    assert all("a.mrec.zip" in text and SECRET not in text for text in shown), shown


@pytest.mark.parametrize("name", ["a.mrec", "a.mrec.zip"])
def test_s3_from_everywhere(s3, name, tmp_path):
    url = f"s3://runs/{name}"
    record = pickle.loads(pickle.dumps(mrec.open(url, storage_options=s3)))
    assert record.trajectory[-1] == water(FRAMES - 1, ATOMS)
    assert ase.io.read(url, 8, storage_options=s3).positions[0].tolist() == [1, 2, 3]
    assert mda.Universe(url, storage_options=s3).trajectory[16].positions[0].tolist() == [2, 3, 4]
    assert np.array_equal(
        xarray.open_dataset(url, engine="mrec", storage_options=s3).x[:9:8, 0], [0, 1]
    )
    flags = [f"--storage-option={key}={value}" for key, value in s3.items()]
    result = CliRunner().invoke(main, ["convert", url, str(tmp_path / "b.mrec"), "-n", "8", *flags])
    assert (result.exit_code, ase.io.read(tmp_path / "b.mrec").positions[0, 0]) == (0, 1)
    with pytest.raises(mrec.InputError, match="read-only"):
        mrec.open(url, "a", storage_options=s3)


def test_a_lost_object_is_damage(s3, folder):
    kept = {
        k: d
        for k, d in files_in(folder / "a.mrec").items()
        if not k.startswith("trajectory/atoms/y/c")
    }
    s3fs.S3FileSystem(**s3).pipe({f"runs/lost.mrec/{key}": data for key, data in kept.items()})
    with pytest.raises(mrec.DamageError, match="atoms/y is damaged in frame 5"):
        mrec.open("s3://runs/lost.mrec", storage_options=s3).trajectory[5]
    with pytest.raises(mrec.RecordNotFoundError):
        mrec.open("s3://runs/none.mrec", storage_options=s3)


def test_without_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "fsspec", None)
    with pytest.raises(mrec.InputError, match=r"pip install '.\[remote\]'"):
        mrec.open("s3://runs/a.mrec")
