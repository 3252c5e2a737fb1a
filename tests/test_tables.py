"""A new structure, input format or export is one entry in a table, and a function of its own."""

import json

import numpy as np
import pydicom
from support.archives import torso, write_series
from support.results import BOXES, made_result

import organloc
from organloc.core.formats import READERS, Reader
from organloc.core.source import Source
from organloc.core.structures import STRUCTURES, Structure, canonical_name, match_names
from organloc.export import EXPORTS, Export


def open_npz(path, frame):
    with np.load(path) as file:
        volume = organloc.Volume.from_array(file["hu"], file["affine"], world="LPS")
    return organloc.Volume(volume.voxels, volume.grid, source=Source("npz", str(path), (path,)))


def organ_list(result, findings):
    return {"organs.txt": lambda path: path.write_text(" ".join(result))}


def test_a_new_reader_and_a_new_export_reach_the_command(run, monkeypatch, tmp_path):
    monkeypatch.setitem(READERS, "npz", Reader(f"{__name__}:open_npz", (".npz",)))
    monkeypatch.setitem(EXPORTS, "list", Export(f"{__name__}:organ_list", "organs.txt"))
    voxels, grid = torso()
    np.savez("ct.npz", hu=voxels, affine=grid.affine)
    status, out, _ = run("locate", "ct.npz", "--organ", "kidneys", "--json", "-o", "out", "--export", "list")
    assert (status, json.loads(out)["source"]["format"]) == (0, "npz")
    assert (tmp_path / "out/organs.txt").read_text() == "kidney_left kidney_right"


def test_a_new_structure_gets_its_synonyms_group_code_and_colour(monkeypatch, tmp_path):
    entry = Structure("uterus", "35039007", "Uterus", "#102030", groups=("pelvic",), synonyms=("womb",))
    monkeypatch.setitem(STRUCTURES, "uterus", entry)
    assert canonical_name("Womb") == "uterus"
    assert match_names("pelvic", ["liver", "uterus"]) == ("uterus",)

    write_series(tmp_path / "ct", (np.zeros(made_result().grid.shape, np.int16), made_result().grid))
    volume = organloc.read_volume(tmp_path / "ct")
    result = made_result(volume.grid, {"uterus": BOXES["liver"]}, source=volume.source, listed=["uterus"])
    written = pydicom.dcmread(*organloc.export_result(result, tmp_path / "out", "rtstruct"))
    assert written.RTROIObservationsSequence[0].RTROIIdentificationCodeSequence[0].CodeValue == "35039007"
    assert written.ROIContourSequence[0].ROIDisplayColor == [16, 32, 48]


def test_every_structure_has_a_code_of_its_own_and_a_mutual_partner():
    assert len({(entry.code, entry.side) for entry in STRUCTURES.values()}) == len(STRUCTURES)
    for name, entry in STRUCTURES.items():
        assert entry.code.isdecimal() and entry.meaning and entry.height[0] < entry.height[1]
        assert canonical_name(name.upper()) == name
        assert not entry.side or STRUCTURES[entry.partner].partner == name
