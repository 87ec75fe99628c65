"""Records that lie: in their sizes, their names, their text, or anywhere in their metadata."""

import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import ase.io
import pytest
from generators import water
from places import SUPPORT

import molrec_bridge as mrec
from molrec_bridge.model.tagged import PLAIN

FUZZ = SUPPORT / "fuzz.py"


@pytest.fixture
def record(here):
    with mrec.open("a.mrec", "w", units="metal") as record:
        record.trajectory.extend(map(water, range(3)))
    return Path("a.mrec")


def edit(file, change):
    document = json.loads(file.read_text())
    change(document)
    file.write_text(json.dumps(document))


def read_all(path, **options):
    return list(mrec.open(path, **options).trajectory)


@pytest.mark.skipif(sys.platform != "linux", reason="the caps on memory and time are Linux's")
@pytest.mark.parametrize(
    "part", ["metadata", "indexes", "values", pytest.param("absurdities", marks=pytest.mark.slow)]
)
def test_under_caps_on_memory_and_time(part, tmp_path):
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    result = subprocess.run(
        [sys.executable, FUZZ, part], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert json.loads(result.stdout)["refused"] > 0


@pytest.mark.parametrize(
    ("limit", "value"),
    [
        *(("metadata_bytes", 200), ("metadata_depth", 3), ("rows", 2), ("frames", 2)),
        *(("chunks", 0), ("chunk_bytes", 1000), ("frame_bytes", 50)),
    ],
)
def test_each_limit_is_named_and_adjustable(record, command, limit, value):
    with pytest.raises(mrec.LimitError, match=f"past the limit {limit}={value:,};"):
        read_all(record, limits=mrec.Limits(**{limit: value}))
    assert limit in command.fails("convert", record, "b.mrec", "--limit", f"{limit}={value}")
    assert len(read_all(record)) == 3


@pytest.mark.parametrize("name", ["../outside", "/etc/outside", "a/../../outside", "..\\outside"])
def test_names_cannot_reach_outside(record, name):
    mrec.convert(record, "a.mrec.zip")
    with zipfile.ZipFile("a.mrec.zip", "a") as archive:
        archive.writestr(name, "text")
    schema = lambda document: document["attributes"]["packed_schema"]  # noqa: E731
    edit(record / "trajectory/zarr.json", lambda d: schema(d)["blocks"].update({name: {}}))
    for path in ("a.mrec.zip", record):
        with pytest.raises(mrec.FormatError, match="would reach outside"):
            mrec.convert(path, "b.mrec")


@pytest.mark.skipif(os.name != "posix", reason="needs symbolic links")
def test_a_link_does_not_bring_other_files_into_a_copy(record):
    (record / "notes").symlink_to(Path("copper.xyz").resolve())
    with pytest.raises(mrec.FormatError, match="notes links outside the record"):
        mrec.convert(record, "b.mrec")


def test_a_pending_replacement_removes_nothing_outside(record):
    (record / "__next").mkdir()
    (record / "__next/__removals.json").write_text('["../copper.xyz"]')
    with pytest.raises(mrec.DamageError, match="not a list of section names"):
        mrec.open(record, "a")
    assert Path("copper.xyz").exists()


def test_nothing_is_unpickled_or_imported(record):
    for value in (
        {"$": "os.system", "v": "exit"},
        {"$": "array", "v": [[["a", "|O"]], [1], {"$": "bytes", "v": "AAAAAAAAAAA="}]},
    ):
        with pytest.raises(mrec.FormatError, match="malformed"):
            PLAIN.decode(value)

    def pickled(document):
        document["codecs"] = [{"name": "numcodecs.pickle"}]

    edit(record / "system/atoms/element/zarr.json", pickled)
    (record / "system/atoms/element/c.0").write_bytes(b"cos\nmkdir\n(Vunpickled\ntR.")
    with pytest.raises(mrec.FormatError):
        ase.io.read(record)
    assert not Path("unpickled").exists()


def test_text_from_a_record_stays_text(command):
    text = "\x1b[2J<script>\u202e"
    with mrec.open("a.mrec", "w") as record:
        record.meta.update(source=text, units={"length": text})
        record.status = {"state": text}
        record.trajectory.append(water(0, **{text: 1}))
    page = mrec.open("a.mrec")._repr_html_()
    assert "<script>" not in page and "&lt;script&gt;" in page
    for shown in (
        page,
        command("info", "a.mrec"),
        command("info", "a.mrec", "--json"),
        command("validate", "a.mrec"),
        command.fails("convert", "a.mrec", "a.xyz"),
        command.fails("plot", "a.mrec", "none", "-o", "a.png"),
    ):
        assert "[2J" in shown and not {"\x1b", "\u202e"} & set(shown)
