"""In MONAI, TorchIO and notebooks."""

import numpy as np
import pytest
from support import studies
from support.archives import write_nifti

import organloc

pytestmark = pytest.mark.filterwarnings("ignore")  # those of the two libraries themselves


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pipelines")
    labels, grid = studies.abdomen(labels=True)
    spleen = (labels == 4).astype(np.uint8), grid
    return {
        "image": write_nifti(folder / "ct.nii", studies.abdomen()),
        "label": write_nifti(folder / "spleen.nii", spleen),
    }


def test_monai_crops_and_inverts(files):
    transforms = pytest.importorskip("monai.transforms")
    from organloc.monai import CropToOrgand

    load = transforms.Compose(
        [
            transforms.LoadImaged(list(files), ensure_channel_first=True),
            transforms.Orientationd(list(files), "SAL"),
        ]
    )
    whole = load(files)
    np.testing.assert_allclose(
        organloc.locate(whole["image"])["spleen"].box.walls,
        organloc.locate(files["image"])["spleen"].box.walls,
        atol=0.1,
    )
    pipeline = transforms.Compose([CropToOrgand(list(files), "spleen")])
    cropped = pipeline(whole)
    assert cropped["image"].numel() < whole["image"].numel() / 5
    restored = transforms.Invertd("label", pipeline, orig_keys="image")(cropped)["label"]
    np.testing.assert_array_equal(restored, whole["label"])
    np.testing.assert_allclose(restored.affine, whole["label"].affine, atol=1e-4)


def test_torchio_crops_and_inverts(files):
    torchio = pytest.importorskip("torchio")
    from organloc.torchio import CropToOrgan

    subject = torchio.Subject(
        image=torchio.ScalarImage(files["image"]), label=torchio.LabelMap(files["label"])
    )
    np.testing.assert_allclose(
        organloc.locate(subject["image"])["spleen"].box.walls,
        organloc.locate(files["image"])["spleen"].box.walls,
        atol=0.1,
    )
    cropped = CropToOrgan("spleen")(subject)
    assert cropped["image"].data.numel() < subject["image"].data.numel() / 5
    restored = cropped.apply_inverse_transform()["label"]
    np.testing.assert_array_equal(restored.data, subject["label"].data)
    np.testing.assert_allclose(restored.affine, subject["label"].affine, atol=1e-4)


def test_companions_in_memory_are_cut_alike():
    labels = studies.abdomen(labels=True)[0]
    crop = organloc.crop(studies.volume_of(studies.abdomen()), "spleen", companions={"mask": labels})
    (mask,) = crop.companions.values()
    np.testing.assert_array_equal(mask.voxels, labels[crop.slices])


def test_a_result_shows_itself_and_gives_rows():
    result = organloc.locate(studies.volume_of(studies.abdomen()))
    assert "<table" in result._repr_html_() and "data:image/" in result._repr_html_()
    table = pytest.importorskip("pandas").DataFrame(result.rows()).set_index("organ")
    assert table.loc["liver", "z_max"] == pytest.approx(result["liver"].box.max[2], abs=0.01)
