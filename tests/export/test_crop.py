import nibabel
import numpy as np
import pytest
import SimpleITK
from support.archives import tiny_scan, torso, write_nifti
from support.results import BOXES, GRIDS, made_result
from typer.testing import CliRunner

import organloc
from organloc import Box, InputError, Volume, read_volume
from organloc.cli import app
from organloc.core.geometry import LPS_TO_RAS, VoxelGrid
from organloc.export.cropping import cut_to
from organloc.reading.example import example_labels


def numbered(grid):
    """A volume in which each voxel holds its own flat index."""
    return Volume(np.arange(np.prod(grid.shape), dtype=np.int32).reshape(grid.shape), grid)


def misplacement(saved, grid):
    """How far the voxels of a saved crop of ``numbered(grid)`` lie from where they were."""
    was = grid.index_to_world(np.stack(np.unravel_index(saved.voxels, grid.shape), axis=-1))
    return np.abs(saved.grid.index_to_world(np.moveaxis(np.indices(saved.grid.shape), 0, -1)) - was).max()


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder, scan = tmp_path_factory.mktemp("torso"), torso()
    return write_nifti(folder / "ct.nii", scan), write_nifti(
        folder / "labels.nii.gz", (example_labels(), scan[1])
    )


@pytest.mark.parametrize("ending", [".nii.gz", ".NII", ".nrrd", ".mha"])
@pytest.mark.parametrize("name", ["axial", "permuted", "oblique", "tilted"])
def test_every_voxel_keeps_its_value_and_its_place(name, ending, tmp_path):
    grid = GRIDS[name]
    (path,) = cut_to(numbered(grid), made_result(grid), ["kidney_left"]).save(tmp_path / f"crop{ending}")
    saved = read_volume(path)
    assert saved.voxels.dtype == np.int32
    assert saved.voxels.size < np.prod(grid.shape) / 4
    assert misplacement(saved, grid) < 1e-3


def test_the_cut_is_the_safe_box_or_a_margin_round_the_union():
    grid = GRIDS["axial"]
    for organs, margin, wanted in [
        (["liver"], None, BOXES["liver"].grown(5)),
        (["liver"], 0, BOXES["liver"]),
        (["liver", "Left Kidney"], 2, Box.union(BOXES.values()).grown(2)),
    ]:
        cut = cut_to(numbered(grid), made_result(grid), organs, margin=margin).volume.grid.box
        spare = (cut.walls - wanted.walls) * [[-1], [1]]
        assert (spare > -0.1).all()
        assert (spare < grid.spacing).all()


def test_uneven_slices_are_exact_in_an_even_part_and_reported_otherwise(tmp_path):
    grid, findings = GRIDS["uneven"], []
    low = made_result(grid, {"liver": Box((-20, -20, -35), (20, 20, -15))})
    cut_to(numbered(grid), low, ["liver"]).save(tmp_path / "low.nii", on_finding=findings.append)
    assert misplacement(read_volume(tmp_path / "low.nii"), grid) < 1e-3
    assert not findings

    across = cut_to(numbered(grid), made_result(grid), ["liver"])
    across.save(tmp_path / "across.nii", on_finding=findings.append)
    assert misplacement(across.volume, grid) < 1e-9
    assert f"{misplacement(read_volume(tmp_path / 'across.nii'), grid):.1f} mm" in findings[0].message


def test_a_label_map_stored_in_another_axis_order_is_cut_alike(tmp_path):
    grid = GRIDS["oblique"]
    volume = numbered(grid)
    turned = nibabel.Nifti1Image(volume.voxels, LPS_TO_RAS @ grid.affine).as_reoriented(
        [[2, -1], [0, 1], [1, -1]]
    )
    cropped = cut_to(volume, made_result(grid), ["liver"], 5, {tmp_path: read_volume(turned)})
    np.testing.assert_array_equal(cropped.companions[tmp_path].voxels, cropped.volume.voxels)


def test_a_label_map_on_another_grid_is_refused(tmp_path):
    grid = GRIDS["axial"]
    shifted = grid.affine.copy()
    shifted[2, 3] += 3
    for other in (VoxelGrid(grid.shape, shifted), VoxelGrid((61, 45, 27), grid.affine), GRIDS["oblique"]):
        with pytest.raises(InputError, match="not on the scan's grid"):
            cut_to(numbered(grid), made_result(grid), ["liver"], 5, {tmp_path: numbered(other)})


def test_the_command_cuts_a_scan_and_its_labels_round_the_whole_organ(files, tmp_path):
    ct, labels = files
    arguments = ["crop", ct, "--organ", "left kidney", "--with", labels, "-o", tmp_path / "kidney.nii.gz"]
    ran = CliRunner().invoke(app, list(map(str, arguments)))
    assert ran.stdout.split() == [str(tmp_path / "kidney.nii.gz"), str(tmp_path / "kidney_labels.nii.gz")]
    image, mask = map(SimpleITK.ReadImage, ran.stdout.split())
    assert (image.GetOrigin(), image.GetSize()) == (mask.GetOrigin(), mask.GetSize())
    assert (SimpleITK.GetArrayFromImage(mask) == 2).sum() > 0.98 * (example_labels() == 2).sum()
    assert max(image.GetSize()) < 60
    original = SimpleITK.Resample(SimpleITK.ReadImage(ct), image, interpolator=SimpleITK.sitkNearestNeighbor)
    np.testing.assert_array_equal(SimpleITK.GetArrayFromImage(image), SimpleITK.GetArrayFromImage(original))


def test_neither_the_scan_nor_its_labels_are_written_over(files):
    cropped = organloc.crop(files[0], "liver", companions=files[1])
    for path in files:
        before = path.read_bytes()
        with pytest.raises(InputError, match="over the input"):
            cropped.save(path)
        assert path.read_bytes() == before
    assert sorted(files[0].parent.iterdir()) == sorted(files)


def test_an_absent_organ_or_an_unknown_format_is_refused_with_no_file(tmp_path):
    ct = write_nifti(tmp_path / "ct.nii", tiny_scan())
    for output, message in (("liver.nii", "not in this scan"), ("liver.dcm", "End its name with")):
        ran = CliRunner().invoke(app, ["crop", str(ct), "--organ", "liver", "-o", str(tmp_path / output)])
        assert message in str(ran.exception)
    assert list(tmp_path.iterdir()) == [ct]


def test_a_scan_too_large_to_hold_gives_the_same_crop(files, monkeypatch):
    held = organloc.crop(files[0], "spleen").volume
    monkeypatch.setattr("organloc.pipeline.MOST_VOXELS_HELD", 0)
    monkeypatch.setattr(Volume, "load", None)
    streamed = organloc.crop(files[0], "spleen").volume
    np.testing.assert_array_equal(streamed.slabs.voxels, held.slabs.voxels)


@pytest.mark.parametrize("ending", [".nrrd", ".mha"])
def test_an_unmarked_crop_of_a_companion_is_replaced_unless_it_was_edited(ending, files, tmp_path):
    cropped = organloc.crop(files[0], "liver", companions=files[1])
    earlier, image = tmp_path / f"liver_labels{ending}", SimpleITK.ReadImage(files[1])[20:80, 20:70, 90:150]
    SimpleITK.WriteImage(image, earlier, useCompression=True)
    assert earlier in cropped.save(tmp_path / f"liver{ending}")
    image[0, 0, 0] += 1
    SimpleITK.WriteImage(image, earlier, useCompression=True)
    with pytest.raises(InputError, match="--overwrite"):
        cropped.save(tmp_path / f"liver{ending}")
