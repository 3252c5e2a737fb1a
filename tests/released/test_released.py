"""What release 0.1.0 stored opens, whole, for good. ``files/`` were written by it, from generated data.

Never write those files again: they stand for the ones on users' disks.
"""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from pyarrow import parquet
from support.archives import write_nifti
from support.toy_ct import toy_scan
from support.toy_scouts import scouts_of, toy_pair

import organloc
from organloc.cohort.journal import open_journal
from organloc.export.dicom_scouts import write_scouts
from organloc.reading.example import example_volume

FILES = Path(__file__).parent / "files"


def stored(name):
    return json.loads((FILES / f"{name}.json").read_text())


def assert_as_released(result, name):
    """Release 0.1.0 itself gives a forest's walls 0.4 mm apart on two kinds of CPU."""
    released, now = stored(name), result.to_dict()
    assert now["model"] == released["model"]
    assert list(now["organs"]) == list(released["organs"])
    for organ, then in released["organs"].items():
        assert now["organs"][organ]["status"] == then["status"] == "complete"
        assert now["organs"][organ]["confidence"] == pytest.approx(then["confidence"], abs=0.005)
        for box in ("box", "safe_box"):
            walls = [list(each[box].values()) for each in (now["organs"][organ], then)]
            np.testing.assert_allclose(*walls, atol=1 if name == "ct-forest" else 0.3)


@pytest.mark.parametrize("name", ["ct-forest", "ct-network"])
def test_a_released_ct_model_gives_the_same_organs(name):
    image = toy_scan(20).hu
    volume = organloc.Volume(image.values, image.grid)
    assert_as_released(organloc.locate(volume, model=FILES / f"{name}.npz"), name)


@pytest.mark.parametrize("name", ["scout-aam", "scout-network"])
def test_a_released_scout_model_gives_the_same_organs(name):
    assert_as_released(organloc.locate_scout(scouts_of(toy_pair(20)), model=FILES / f"{name}.npz"), name)


def test_a_result_keeps_every_released_key():
    released, now = stored("result"), organloc.locate(example_volume()).to_dict()
    assert (now["schema"], now["frame"]) == (released["schema"], released["frame"])
    assert released.keys() <= now.keys() and released["model"].keys() <= now["model"].keys()
    assert list(now["organs"]) == list(released["organs"])
    for name, then in released["organs"].items():
        assert then.keys() <= now["organs"][name].keys()
        assert organloc.Box.from_dict(then["box"]).to_dict() == then["box"]


def rows_of(table):
    if table.suffix == ".parquet":
        return parquet.read_table(table).to_pylist()
    with table.open(newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture(params=["index.csv", "index.parquet"])
def table(request, tmp_path):
    shutil.copy(FILES / f"{request.param}.journal", tmp_path)
    return Path(shutil.copy(FILES / request.param, tmp_path))


def test_a_released_journal_holds_the_rows_of_its_table(table):
    with open_journal(table.with_name(f"{table.name}.journal")) as journal:
        rows = list(journal.rows())
    assert [row["path"] for row in rows] == [row["path"] for row in rows_of(table)]
    assert [row.get("liver_status") for row in rows] == [None, "complete", "absent", "complete"]


def test_a_released_table_is_taken_up_again_with_all_its_columns(table, tmp_path):
    columns = set(rows_of(table)[0])
    write_nifti(tmp_path / "moved" / "ct.nii")
    organloc.index(tmp_path / "moved", table, protocol="chest", workers=1)
    (row,) = rows_of(table)
    assert row["liver_status"] == "absent"
    assert columns <= row.keys()


def test_the_index_takes_a_released_scout_model(tmp_path):
    write_scouts(scouts_of(toy_pair(20)), tmp_path / "archive")
    (row,) = organloc.index(tmp_path / "archive", scout_model=FILES / "scout-aam.npz", workers=1).to_pylist()
    assert (row["method"], row["model"]) == ("aam", stored("scout-aam")["model"]["digest"])
    assert row["plan_chest_z_max"] > row["plan_chest_z_min"]
