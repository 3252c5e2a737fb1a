import json

import nibabel
import numpy as np
import pytest
from typer.testing import CliRunner

import organloc
from organloc.cli import app
from organloc.core.geometry import LPS_TO_RAS, Box, VoxelGrid
from organloc.core.protocols import Protocol
from organloc.core.raster import Raster
from organloc.core.results import OrganResult, Result
from organloc.core.source import Source
from organloc.core.structures import group
from organloc.reading.example import example_labels, example_volume

ORGANS = group("default")


def scan_of_lungs(low, high, cut=(), *, tilt=0.0):
    """A scan from z = 0 to 400, stored from head to feet."""
    affine = np.array([[1, 0, 0, -200], [0, 1, 0, -200], [0, tilt, -2, 399 - 200 * tilt], [0, 0, 0, 1.0]])
    grid = VoxelGrid((401, 401, 200), affine)
    box = Box((-100, -50, low), (100, 50, high))
    lung = OrganResult("truncated" if cut else "complete", 1.0, box, box.grown(9), cut)
    organs = dict.fromkeys(ORGANS, OrganResult("absent", 0.0)) | {"lung_left": lung, "lung_right": lung}
    image = Raster(np.zeros((1, 1, 1)), grid.box)
    return Result(organs=organs, findings=(), source=Source(), model={}, grid=grid, working_image=image)


@pytest.mark.parametrize("tilt", [0.0, 0.3])
def test_overrun_is_measured_at_each_end(tilt):
    audit = organloc.audit(scan_of_lungs(70, 370, tilt=tilt), "chest")
    assert (audit.inferior.excess, audit.superior.excess) == pytest.approx((70, 30))
    assert audit.unneeded_share == pytest.approx(0.25) and audit.verdict == "covered"


def test_a_cut_organ_names_the_end_that_fell_short():
    audit = organloc.audit(scan_of_lungs(0, 360, ("inferior",)), "chest").to_dict()
    assert audit["verdict"] == "short" and audit["unneeded_share"] == 0.1
    assert audit["inferior"] == {"short": True, "excess": 0, "shortfall": None}
    assert audit["superior"] == {"short": False, "excess": 40, "shortfall": 0}


def test_a_margin_that_was_not_scanned_is_a_shortfall():
    audit = organloc.audit(
        scan_of_lungs(70, 390), Protocol("wide", ("lungs",), {"superior": 25, "inferior": 20})
    )
    assert audit.superior.short and (audit.superior.shortfall, audit.inferior.excess) == (15, 50)


def test_a_scan_without_the_target_has_no_figures():
    audit = organloc.audit(scan_of_lungs(70, 370), "cardiac").to_dict()
    assert audit["verdict"] == "absent" and audit["findings"][0]["code"] == "organ_absent"
    assert audit["superior"] is audit["target"] is audit["unneeded_share"] is None


def test_unknown_names_are_refused_with_a_hint():
    with pytest.raises(organloc.InputError, match="Did you mean chest"):
        organloc.audit("never read.nii", "chset")
    with pytest.raises(organloc.InputError, match="Did you mean liver"):
        organloc.audit(scan_of_lungs(70, 370), Protocol("hepatic", ("livr",)))


def test_the_command_audits_by_a_users_protocol(tmp_path):
    volume = example_volume()
    nibabel.Nifti1Image(volume.voxels, LPS_TO_RAS @ volume.grid.affine).to_filename(tmp_path / "ct.nii")
    (tmp_path / "ours.toml").write_text('[hepatic]\norgans = ["liver"]')
    command = [
        "audit",
        str(tmp_path / "ct.nii"),
        "--protocol",
        "Hepatic",
        "--protocols",
        str(tmp_path / "ours.toml"),
    ]
    audit = json.loads(CliRunner().invoke(app, [*command, "--json"]).stdout)
    beneath = (example_labels() == 1).any(axis=(0, 1)).argmax() * volume.grid.spacing[2]
    assert audit["inferior"]["excess"] == pytest.approx(beneath, abs=15)
    assert f"{audit['unneeded_share']:.0%} of the scan" in CliRunner().invoke(app, command).stdout
