"""Small DICOM series and archives, for the tests of exports and of the index."""

import nibabel
import numpy as np
from pydicom.uid import generate_uid
from support import dicom

from organloc.core.geometry import LPS_TO_RAS, VoxelGrid
from organloc.reading.example import example_volume

PATIENT = {"PatientName": "Müller^Zoë", "PatientID": "MRN7734921", "PatientBirthDate": "19510203"}


def tiny_scan(slices=14):
    """Voxels and grid of a block of tissue in air: a CT that holds no organ, and is quick to search."""
    voxels = np.full((16, 16, slices), -1000, np.int16)
    voxels[3:13, 3:13] = np.random.default_rng(0).normal(20, 40, (10, 10, slices))
    return voxels, VoxelGrid(voxels.shape, np.diag([3.0, 3.0, 3.0, 1.0]))


def torso():
    volume = example_volume()
    return volume.voxels, volume.grid


def write_nifti(path, scan=None):
    voxels, grid = scan or tiny_scan()
    path.parent.mkdir(parents=True, exist_ok=True)
    nibabel.save(nibabel.Nifti1Image(voxels, LPS_TO_RAS @ grid.affine), path)
    return path


def _slices(scan, attributes):
    """Of a new study. An attribute may be a function of the slice's index."""
    voxels, grid = scan or tiny_scan()
    uids = {"StudyInstanceUID": generate_uid(), "FrameOfReferenceUID": generate_uid()}
    images = dicom.series_of(voxels, grid.affine, SpecificCharacterSet="ISO_IR 100", **PATIENT, **uids)
    for k, image in enumerate(images):
        image.ImagePositionPatient = dicom.decimals(grid.index_to_world((0, 0, k)))
        image.update(
            {keyword: value(k) if callable(value) else value for keyword, value in attributes.items()}
        )
    return images


def write_series(folder, scan=None, *, name="{:03}.dcm".format, **attributes):
    """A file for each slice ``k``, at ``folder / name(k)``. Returns the files."""
    return [dicom.save(image, folder / name(k)) for k, image in enumerate(_slices(scan, attributes))]


def write_enhanced(path, scan):
    """One multi-frame file, with its frames in the reverse of slice order."""
    return dicom.save(dicom.enhanced_of(_slices(scan, {})[::-1]), path)
