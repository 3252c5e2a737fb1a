"""Parts of the synthetic body as scans, and studies of them with scouts."""

from functools import cache

import pydicom
from pydicom import Dataset
from pydicom.uid import generate_uid
from support.archives import write_series

import organloc
from organloc.core.geometry import Box, VoxelGrid
from organloc.core.volume import Volume
from organloc.export.dicom_scouts import write_scouts
from organloc.reading.example import example_labels, example_volume


@cache
def whole():
    return organloc.locate(example_volume(), organs="all")


def part(low, high, array=None):
    """The voxels and grid of the body between two heights."""
    volume = example_volume()
    walls = volume.grid.box.walls
    walls[:, 2] = low, high
    block = volume.grid.slices_of(Box.from_walls(walls))
    affine = volume.grid.affine.copy()
    affine[:3, 3] = volume.grid.index_to_world([each.start for each in block])
    voxels = (volume.voxels if array is None else array)[block]
    return voxels, VoxelGrid(voxels.shape, affine)


def around(*organs, below=0.0, above=0.0, array=None):
    box = Box.union(whole()[name].box for name in organs)
    return part(box.min[2] - below, box.max[2] + above, array)


def chest(below=30.0, above=15.0):
    return around("lung_left", "lung_right", below=below, above=above)


def abdomen(*, labels=False):
    organs = ("liver", "kidney_left", "kidney_right")
    return around(*organs, below=25, above=25, array=example_labels() if labels else None)


def volume_of(scan):
    return Volume(*scan)


def thick(scan):
    voxels, grid = scan
    return voxels[:, :, ::2], VoxelGrid(voxels[:, :, ::2].shape, grid.affine * (1, 1, 2, 1))


def study(**attributes):
    """What the series of one new study share: a scanner with a body phantom's dose, 20 mm off centre."""
    phantom = Dataset()
    phantom.CodeValue, phantom.CodingSchemeDesignator, phantom.CodeMeaning = "113691", "DCM", "IEC Body"
    x, y, z = example_volume().grid.box.centre
    return {
        "StudyInstanceUID": generate_uid(),
        "FrameOfReferenceUID": generate_uid(),
        "Manufacturer": "Acme",
        "ManufacturerModelName": "One",
        "StudyDate": "20260314",
        "KVP": 120,
        "CTDIvol": 10.0,
        "CTDIPhantomTypeCodeSequence": [phantom],
        "DataCollectionCenterPatient": [float(x), float(y - 20), float(z)],
        "AcquisitionNumber": 1,
        **attributes,
    }


def write_study(folder, scan, **attributes):
    """A series, and scouts that were simulated from the whole body. Returns what they share."""
    shared = study(**attributes)
    write_series(folder / "ct", scan, **shared)
    write_scouts(simulated_scouts(), folder / "scouts")
    for path in (folder / "scouts").iterdir():
        image = pydicom.dcmread(path)
        first = pydicom.dcmread(next((folder / "ct").iterdir()))
        for keyword in (
            "StudyInstanceUID",
            "FrameOfReferenceUID",
            "PatientID",
            "PatientName",
            "PatientBirthDate",
            "StudyDate",
        ):
            image[keyword] = first[keyword]
        image.SeriesInstanceUID = shared["StudyInstanceUID"][:60] + ".1"
        image.SOPInstanceUID = image.file_meta.MediaStorageSOPInstanceUID = generate_uid()
        image.save_as(path)
    return shared


@cache
def simulated_scouts():
    return organloc.simulate_scouts(example_volume()).views
