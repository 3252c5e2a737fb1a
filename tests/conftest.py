import os
import sys
from pathlib import Path

import nibabel
import pytest
from hypothesis import settings

from organloc.cli import main
from organloc.core.geometry import LPS_TO_RAS
from organloc.reading.example import example_volume

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    """The folder of real scans (ct/, dicom/, scouts/) that ORGANLOC_DATA names."""
    if not os.environ.get("ORGANLOC_DATA"):
        pytest.skip("ORGANLOC_DATA is not set")
    return Path(os.environ["ORGANLOC_DATA"]).resolve()


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    """Runs the command in a folder that holds ct.nii. Gives its exit status, output and error text."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["organloc", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    monkeypatch.chdir(tmp_path)
    volume = example_volume()
    nibabel.save(nibabel.Nifti1Image(volume.voxels, LPS_TO_RAS @ volume.grid.affine), "ct.nii")
    return run
