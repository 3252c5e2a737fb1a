"""The recipes in docs/exports.md that need a library which organloc does not depend on."""

import re
from pathlib import Path

import numpy as np
import pytest
from support.archives import torso, write_nifti

import organloc
from organloc.core.geometry import LPS_TO_RAS

PAGE = Path(__file__).parents[2] / "docs" / "exports.md"


@pytest.mark.parametrize("library", ["monai", "torchio"])
def test_the_recipe_cuts_what_crop_cuts(library, tmp_path, monkeypatch):
    pytest.importorskip(library)
    (recipe,) = [
        code for code in re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.S) if library in code
    ]
    expected = organloc.crop(write_nifti(tmp_path / "ct.nii.gz", torso()), "liver").volume
    monkeypatch.chdir(tmp_path)
    names = {"organloc": organloc}
    exec(recipe, names)
    np.testing.assert_array_equal(names["cropped"].numpy()[0], expected.voxels)
    np.testing.assert_allclose(
        LPS_TO_RAS @ np.asarray(names["cropped"].affine), expected.grid.affine, atol=1e-3
    )
