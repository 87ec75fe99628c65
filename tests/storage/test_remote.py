"""Records on S3, HTTP and SFTP servers, each started here on loopback."""

import multiprocessing
import pickle
import sys

import aiohttp
import ase.io
import fsspec
import MDAnalysis as mda
import numpy as np
import pytest
import s3fs
import xarray
from click.testing import CliRunner
from generators import water
from moto.server import ThreadedMotoServer
from plain_zarr import files_in
from servers import ZipServer, sftp_server

import molrec_bridge as mrec
import molrec_bridge.mdanalysis
from molrec_bridge.cli import main
from molrec_bridge.storage.stores import remote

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
    monkeypatch.setattr(remote, "RETRY_DELAYS", (0, 0))
    with ZipServer((folder / "a.mrec.zip").read_bytes()) as served:
        yield served


def zip_of(tmp_path, first):
    with mrec.open(tmp_path / f"{first}.mrec.zip", "w", units="metal") as record:
        record.trajectory.extend(water(first + n, ATOMS) for n in range(20))
    return tmp_path / f"{first}.mrec.zip"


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
    assert sum(server.lengths) < len(server.data) / 20
    server.lengths.clear()
    assert list(trajectory) == [water(n, ATOMS) for n in range(FRAMES)]
    assert len(server.lengths) < FRAMES / 5
    assert sum(server.lengths) < 1.5 * len(server.data)


@pytest.mark.parametrize("fault", ["error", "short", "dropped", "whole"])
def test_a_bad_response_is_an_error_and_not_the_end(server, fault):
    trajectory = mda.Universe(server.url).trajectory
    server.fault = fault
    with pytest.raises(mrec.StorageError, match="a.mrec.zip"):
        for _ in trajectory:
            pass
    server.fault = None
    assert trajectory[100].positions[0, 0] == 100 / 8


@pytest.mark.parametrize("fault", ["reset", "reset late"])
def test_a_reset_connection_is_tried_again(server, fault):
    trajectory = mrec.open(server.url).trajectory
    server.next_faults = [fault] * 2
    assert trajectory[150] == water(150, ATOMS)
    assert not server.next_faults
    server.fault = fault
    with pytest.raises(mrec.StorageError, match="cannot read the zip"):
        trajectory[50]


@pytest.mark.parametrize("cache", ["filecache", "simplecache", "blockcache"])
def test_http_through_a_local_cache(server, cache):
    assert mrec.open(f"{cache}::{server.url}").trajectory[150] == water(150, ATOMS)
    with pytest.raises(mrec.RecordNotFoundError):
        mrec.open(f"{cache}::{server.url.replace('a.mrec', 'b.mrec')}")


@pytest.mark.parametrize("cache", ["", "filecache::"])
def test_a_folder_in_memory_is_replaced_only_when_it_is(folder, request, cache):
    system = fsspec.filesystem("memory")
    system.pipe({f"/runs/{key}": data for key, data in files_in(folder / "a.mrec").items()})
    request.addfinalizer(lambda: system.rm("/runs", recursive=True))
    trajectory = mrec.open(f"{cache}memory://runs").trajectory
    assert trajectory[150] == water(150, ATOMS)
    shard = "/runs/trajectory/atoms/x/c.0.0"
    system.pipe(shard, system.cat(shard))
    with pytest.raises(mrec.StorageError, match="was replaced"):
        trajectory[50]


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
        if not k.startswith(("trajectory/atoms/y/c", "trajectory/atoms/y/0"))
    }
    s3fs.S3FileSystem(**s3).pipe({f"runs/lost.mrec/{key}": data for key, data in kept.items()})
    with pytest.raises(mrec.DamageError, match="atoms/y is damaged in frame 5"):
        mrec.open("s3://runs/lost.mrec", storage_options=s3).trajectory[5]
    with pytest.raises(mrec.RecordNotFoundError):
        mrec.open("s3://runs/none.mrec", storage_options=s3)


@pytest.mark.parametrize("fault", ["down", "dropped"])
def test_one_bad_response_is_tried_again(server, fault):
    trajectory = mrec.open(server.url).trajectory
    server.next_faults = [fault]
    assert trajectory[150] == water(150, ATOMS)
    assert server.next_faults == []


def test_a_timeout_is_not_a_missing_record(server):
    server.fault = "silent"
    impatient = {"client_kwargs": {"timeout": aiohttp.ClientTimeout(total=0.05)}}
    with pytest.raises(mrec.StorageError, match="Timeout"):
        mrec.open(server.url, storage_options=impatient)


def test_a_zip_replaced_on_the_server_is_not_mixed_with_the_old_one(server, tmp_path):
    old, new = (zip_of(tmp_path, first).read_bytes() for first in (100, 200))
    size = max(len(old), len(new))  # the same for both, so that only the ETag tells them apart
    server.data = old.ljust(size, b"\0")
    record = mrec.open(server.url)
    assert record.trajectory[0] == water(100, ATOMS)
    server.data = new.ljust(size, b"\0")
    with pytest.raises(mrec.StorageError, match="replaced on the server"):
        record.trajectory[15]
    record.refresh()
    assert record.trajectory[15] == water(215, ATOMS)


def test_a_directory_replaced_on_s3_is_not_mixed_with_the_old_one(s3, tmp_path):
    def upload(first):
        mrec.convert(zip_of(tmp_path, first), tmp_path / f"{first}.mrec")
        files = files_in(tmp_path / f"{first}.mrec")
        s3fs.S3FileSystem(**s3).pipe({f"runs/r.mrec/{key}": data for key, data in files.items()})

    upload(100)
    record = mrec.open("s3://runs/r.mrec", storage_options=s3)
    assert record.trajectory.steps[0] == water(100, ATOMS).step
    upload(200)
    with pytest.raises(mrec.StorageError, match="replaced on the server"):
        record.trajectory[15]
    record.refresh()
    assert record.trajectory[15] == water(215, ATOMS)


def test_a_forked_worker_reads_through_its_parents_reader(server):
    trajectory = mrec.open(server.url).trajectory
    assert trajectory[0] == water(0, ATOMS)

    def work():
        assert trajectory[150] == water(150, ATOMS)

    worker = multiprocessing.get_context("fork").Process(target=work, daemon=True)
    worker.start()
    worker.join(60)
    assert worker.exitcode == 0
    assert trajectory[100] == water(100, ATOMS)


def test_a_download_link_needs_no_suffix(server):
    assert mrec.open(server.url + "/content").trajectory[3] == water(3, ATOMS)
    server.data = b"<html>Index of a.mrec</html>"
    with pytest.raises(mrec.InputError, match="cannot list a directory"):
        mrec.open(server.url + "/content")


def test_a_cached_url_is_read_from_the_cache(server):
    trajectory = mrec.open(f"simplecache::{server.url}").trajectory
    server.lengths.clear()
    assert [trajectory[n] for n in (150, 3)] == [water(n, ATOMS) for n in (150, 3)]
    assert server.lengths == []


@pytest.mark.parametrize("name", ["a.mrec", "a.mrec.zip"])
def test_sftp(folder, name):
    with sftp_server(folder) as port:
        url = f"sftp://me:{SECRET}@127.0.0.1:{port}/{name}"
        own_login = {"look_for_keys": False, "allow_agent": False}
        assert mrec.open(url, storage_options=own_login).trajectory[7] == water(7, ATOMS)


def test_without_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "fsspec", None)
    with pytest.raises(mrec.InputError, match=r"pip install '.\[remote\]'"):
        mrec.open("s3://runs/a.mrec")
