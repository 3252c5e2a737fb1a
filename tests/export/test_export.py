import json
import subprocess
import sys

import pytest
from support.archives import write_nifti
from support.results import BOXES, made_result

from organloc import InputError, export_result
from organloc.core.source import Source


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_the_default_is_json_maps_and_a_picture(tmp_path):
    result = made_result()
    written = export_result(result, tmp_path / "new" / "folder")
    assert sorted(written) == sorted((tmp_path / "new" / "folder").iterdir())
    assert {path.name for path in written} == {
        "result.json",
        "picture.png",
        "confidence_liver.nii.gz",
        "confidence_kidney_left.nii.gz",
    }
    assert json.loads((written[0].parent / "result.json").read_text()) == result.to_dict()


def test_kinds_are_taken_in_any_case_and_a_near_miss_gets_a_suggestion(tmp_path):
    assert [path.name for path in export_result(made_result(), tmp_path, ["JSON", "json"])] == ["result.json"]
    with pytest.raises(InputError, match="Did you mean labels"):
        export_result(made_result(), tmp_path, "label")


def test_nothing_is_written_if_one_kind_cannot_be(tmp_path):
    with pytest.raises(InputError, match=r"ct\.nii is not DICOM"):
        export_result(made_result(source=Source("nifti", "ct.nii")), tmp_path, ["json", "maps", "seg"])
    assert not contents(tmp_path)


def test_an_interrupted_export_leaves_the_earlier_one_whole(tmp_path, monkeypatch):
    export_result(made_result(), tmp_path)
    before = contents(tmp_path)

    def interrupt(result):
        raise KeyboardInterrupt

    monkeypatch.setattr("organloc.export.picture.draw_volume", interrupt)
    with pytest.raises(KeyboardInterrupt):
        export_result(made_result(boxes={"liver": BOXES["kidney_left"]}, absent=["kidney_left"]), tmp_path)
    assert contents(tmp_path) == before


def test_an_input_is_never_written_over(tmp_path):
    scan = write_nifti(tmp_path / "organ_labels.nii.gz")
    before = contents(tmp_path)
    with pytest.raises(InputError, match="over the input"):
        export_result(made_result(source=Source("nifti", str(scan), (scan,))), tmp_path, ["json", "labels"])
    assert contents(tmp_path) == before


def test_a_file_is_refused_as_the_folder(tmp_path):
    with pytest.raises(InputError, match="it is a file"):
        export_result(made_result(), write_nifti(tmp_path / "ct.nii"))


def test_our_map_of_an_organ_that_is_now_absent_goes_but_a_users_file_stays(tmp_path):
    export_result(made_result(), tmp_path, "maps")
    write_nifti(tmp_path / "confidence_spleen.nii.gz")
    export_result(
        made_result(boxes={"liver": BOXES["liver"]}, absent=["kidney_left", "spleen"]), tmp_path, "maps"
    )
    assert set(contents(tmp_path)) == {"confidence_liver.nii.gz", "confidence_spleen.nii.gz"}


def test_any_organ_name_gives_a_file_of_its_own_inside_the_folder(tmp_path):
    names = ["../../up", "a/b", "a b", "a_b", "A_B", "肝臓", "x" * 300, "x" * 301, "?", 'c:\\"<*>\n']
    result = made_result(boxes=dict.fromkeys(names, BOXES["liver"]), absent=(), listed=names)
    written = export_result(result, tmp_path / "out", ["maps", "picture", "labels"])
    assert {path.parent for path in written} == {tmp_path / "out"}
    assert len({path.name.casefold() for path in written}) == len(names) + 2
    assert not set('<>:"/\\|?*\n ') & set("".join(path.name for path in written))


def test_the_names_of_the_kinds_load_no_numerical_library():
    check = "import sys; from organloc.export import EXPORTS; sys.exit('numpy' in sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)
