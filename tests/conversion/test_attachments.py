"""Original files go into a record, and come out byte for byte."""

import json
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import zarr

import molrec_bridge as mrec
from molrec_bridge.storage import nodes

FILES = {
    "md.mdp": b"integrator = sd\r\ndt = 0.002\r\nnsteps = 500\r\n",
    "MD.MDP ": b"another case, and a name that Windows refuses",
    "meta": bytes(range(256)) * 40,
    "empty": b"",
    "fill": b"\xff" * 99,
}


@pytest.fixture
def record(command):
    for name, content in FILES.items():
        Path(name).write_bytes(content)
    command("convert", "copper.xyz", "run.mrec")
    command("attach", "run.mrec", *FILES)
    return "run.mrec"


def contents_of(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def test_files_survive_zips_and_conversion(record, command):
    command("convert", record, "part.mrec.zip", "-n", ":3", "--layout", "ragged")
    command("extract", "part.mrec.zip", "-o", "new/out")
    assert contents_of("new/out") == dict(mrec.open(record).attachments) == FILES
    assert zarr.open_array(f"{record}/attachments/md.mdp")[:].tobytes() == FILES["md.mdp"]
    assert "md.mdp" in command("info", "part.mrec.zip")
    assert mrec.validate(record) == mrec.Report()
    assert mrec.open(record).method["engine"]["name"].lower() == "gromacs"


def test_nothing_is_overwritten_without_force(record, command):
    Path("out").mkdir()
    Path("precious").write_text("mine")
    Path("out/meta").symlink_to("../precious")
    assert "--force" in command.fails("extract", record, "-o", "out")
    command("extract", record, "meta", "-o", "out", "--force")
    assert (contents_of("out"), Path("precious").read_text()) == ({"meta": FILES["meta"]}, "mine")

    command("attach", record, "meta")
    Path("meta").write_bytes(b"changed")
    assert "--force" in command.fails("attach", record, "meta")
    command("attach", record, "meta", "--force")
    assert dict(mrec.open(record).attachments) == FILES | {"meta": b"changed"}


def test_bad_requests(record, command):
    assert "did you mean 'md.mdp'" in command.fails("extract", record, "md.mpd", "-o", "out")
    assert "no such file" in command.fails("attach", record, "copper.xyz", "missing")
    Path("bare").mkdir()
    assert "has no files" in command.fails("attach", record, "bare")
    assert "no such record" in command.fails("attach", "other.mrec", "meta")
    Path("sub").mkdir()
    Path("sub/meta").write_text("another")
    assert "same name" in command.fails("attach", record, "meta", "sub/meta")


@pytest.mark.parametrize("name", ["../escaped", "/escaped", "..", "a\\b"])
def test_extraction_stays_inside_the_folder(record, command, name):
    metadata = Path(record, "attachments/meta/empty/zarr.json")
    document = json.loads(metadata.read_text())
    document["attributes"]["name"] = name
    metadata.write_text(json.dumps(document))
    assert "outside" in command.fails("extract", record, "-o", "out")


def test_chunks_that_changed_places_are_damage(here, command, monkeypatch):
    monkeypatch.setattr(nodes, "_FIXED_CHUNK_BYTES", 100)
    with mrec.open("run.mrec", "w") as record:
        record.attachments["noise"] = np.random.default_rng(0).bytes(200)
    first, second = sorted(Path("run.mrec/attachments/noise").glob("c*"))
    contents = first.read_bytes(), second.read_bytes()
    second.write_bytes(contents[0])
    first.write_bytes(contents[1])
    assert "SHA-256" in mrec.validate("run.mrec").errors[0]
    assert "SHA-256" in command.fails("extract", "run.mrec", "-o", ".")


def test_a_writer_edits_them_as_a_mapping(record):
    with mrec.open(record, "a") as opened:
        del opened.attachments["meta"]
        opened.attachments["notes.txt"] = b"equilibrated"
        assert opened.attachments["notes.txt"] == b"equilibrated"
        with pytest.raises(mrec.InputError, match="plain file name"):
            opened.attachments["a/../b"] = b""
    assert mrec.open(record).attachments.keys() == FILES.keys() - {"meta"} | {"notes.txt"}
    assert mrec.validate(record).ok


def test_a_section_of_the_users_own_by_that_name_is_left_alone(here):
    with mrec.open("run.mrec", "w") as record:
        record["attachments"] = {"ligand": "A"}
        assert not record.attachments
        with pytest.raises(mrec.InputError, match="something else"):
            record.attachments["a"] = b""
        record.frame = mrec.Frame({"atoms": {"x": [0.0]}})
    mrec.convert("run.mrec", "copy.mrec")
    for path in ("run.mrec", "copy.mrec"):
        assert mrec.open(path)["attachments"] == {"ligand": "A"}


def test_a_second_records_files_are_carried_in_pieces(record, command, monkeypatch):
    monkeypatch.setattr(nodes, "_FIXED_CHUNK_BYTES", 2**18)
    large = np.random.default_rng(0).bytes(2**24)
    with mrec.open(record, "a") as opened:
        opened.attachments["large"] = large
    command("convert", "copper.xyz", "first.mrec")
    tracemalloc.start()
    try:
        command("convert", "first.mrec", record, "both.mrec")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert dict(mrec.open("both.mrec").attachments) == FILES | {"large": large}
    assert peak < len(large) / 2


@pytest.mark.parametrize("name", ["x" * 300, "é" * 128, "a//b", "notes/more"])
def test_a_name_that_could_not_be_extracted_is_refused(tmp_path, name):
    with mrec.open(tmp_path / "a.mrec", "w") as record:
        record.attachments["notes"] = record.attachments["x" * 255] = b"kept"
        with pytest.raises(mrec.InputError, match="attach"):
            record.attachments[name] = b""
        assert len(record.attachments.extract(tmp_path / "out")) == 2
