"""Small DICOM series and archives, for the tests of exports and of the index."""

import nibabel
import numpy as np
from pydicom import Dataset, FileMetaDataset, uid

from organloc.geometry import LPS_TO_RAS, VoxelGrid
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


def _item(**attributes):
    dataset = Dataset()
    dataset.update(attributes)
    return dataset


def _decimals(numbers):
    return [f"{number:.6f}" for number in numbers]


def _save(path, pixels, **attributes):
    image = _item(
        SpecificCharacterSet="ISO_IR 100",
        SOPClassUID=uid.CTImageStorage,
        SOPInstanceUID=uid.generate_uid(),
        Modality="CT",
        ImageType=["ORIGINAL", "PRIMARY", "AXIAL"],
        SeriesNumber=2,
        Rows=pixels.shape[-2],
        Columns=pixels.shape[-1],
        SamplesPerPixel=1,
        PhotometricInterpretation="MONOCHROME2",
        BitsAllocated=16,
        BitsStored=16,
        HighBit=15,
        PixelRepresentation=1,
        PixelData=pixels.astype("<i2").tobytes(),
        **PATIENT,
    )
    image.update(attributes)
    image.file_meta = FileMetaDataset()
    image.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    image.file_meta.MediaStorageSOPInstanceUID = uid.generate_uid()
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save_as(path, enforce_file_format=True)
    return path


def _common(grid):
    uids = {
        f"{name}UID": uid.generate_uid() for name in ("StudyInstance", "SeriesInstance", "FrameOfReference")
    }
    orientation = {"ImageOrientationPatient": _decimals((grid.affine[:3, :2] / grid.spacing[:2]).T.ravel())}
    return uids, orientation, {"PixelSpacing": _decimals(grid.spacing[1::-1])}


def _position(grid, k):
    return {"ImagePositionPatient": _decimals(grid.index_to_world((0, 0, k)))}


def write_series(folder, scan=None, *, name="{:03}.dcm".format, **attributes):
    """A file for each slice ``k``, at ``folder / name(k)``. An attribute may be a function of ``k``."""
    voxels, grid = scan or tiny_scan()
    uids, orientation, spacing = _common(grid)
    paths = []
    for k in range(grid.shape[2]):
        own = {keyword: value(k) if callable(value) else value for keyword, value in attributes.items()}
        geometry = orientation | spacing | _position(grid, k)
        paths.append(
            _save(folder / name(k), voxels[:, :, k].T, InstanceNumber=k + 1, **geometry | uids | own)
        )
    return paths


def write_enhanced(path, scan):
    """One multi-frame file, with its frames in the reverse of slice order."""
    voxels, grid = scan
    uids, orientation, spacing = _common(grid)
    shared = _item(PlaneOrientationSequence=[_item(**orientation)], PixelMeasuresSequence=[_item(**spacing)])
    frames = [_item(PlanePositionSequence=[_item(**_position(grid, k))]) for k in range(grid.shape[2])]
    return _save(
        path,
        voxels.T[::-1],
        SOPClassUID=uid.EnhancedCTImageStorage,
        NumberOfFrames=len(frames),
        SharedFunctionalGroupsSequence=[shared],
        PerFrameFunctionalGroupsSequence=frames[::-1],
        **uids,
    )
