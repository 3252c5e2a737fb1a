"""Writing CT series and scouts as DICOM, with pydicom."""

from copy import deepcopy
from pathlib import Path

import imagecodecs
import numpy as np
from pydicom import Dataset, uid
from pydicom.dataset import FileMetaDataset
from pydicom.encaps import encapsulate
from pydicom.filewriter import dcmwrite
from pydicom.valuerep import format_number_as_ds

ENCODERS = {
    uid.HTJ2KLossless: lambda a: imagecodecs.htj2k_encode(a, reversible=True),
    uid.JPEGLosslessSV1: lambda a: imagecodecs.jpeg8_encode(a.view("u2"), lossless=True, bitspersample=16),
    uid.JPEGLSLossless: lambda a: imagecodecs.jpegls_encode(a.view("u2")),
    uid.JPEG2000Lossless: lambda a: imagecodecs.jpeg2k_encode(a, codecformat="j2k", reversible=True),
}
GROUPS = {
    "PlanePositionSequence": ["ImagePositionPatient"],
    "PlaneOrientationSequence": ["ImageOrientationPatient"],
    "PixelMeasuresSequence": ["PixelSpacing", "SliceThickness"],
    "PixelValueTransformationSequence": ["RescaleSlope", "RescaleIntercept"],
}


def write_series(folder, voxels, affine, *, syntax=uid.ExplicitVRLittleEndian, **attributes):
    """Write ``voxels[column, row, slice]`` in HU, placed by an LPS ``affine``. Returns the folder."""
    return save_all(series_of(voxels, affine, **attributes), folder, syntax=syntax)


def series_of(voxels, affine, **attributes):
    """The slices as data sets, for a test to alter before ``save_all``."""
    affine = np.asarray(affine, float)
    spacing = np.linalg.norm(affine[:3, :3], axis=0)
    shared = {
        "ImageType": ["ORIGINAL", "PRIMARY", "AXIAL"],
        "SeriesInstanceUID": uid.generate_uid(),
        "SeriesNumber": 2,
        "SliceThickness": decimals(spacing[2:]),
        **attributes,
    }
    orientation = (affine[:3, :2] / spacing[:2]).T.ravel()
    return [
        image_of(
            voxels[:, :, k].T,
            affine[:3] @ (0, 0, k, 1),
            orientation,
            spacing[1::-1],
            **{"InstanceNumber": k + 1, **shared},
        )
        for k in range(voxels.shape[2])
    ]


def image_of(values, position, orientation, spacing, **attributes):
    """One CT image of ``values[row, column]``. An attribute given as None is left out."""
    image = Dataset()
    defaults = {
        "SpecificCharacterSet": "ISO_IR 192",
        "SOPClassUID": uid.CTImageStorage,
        "SOPInstanceUID": uid.generate_uid(),
        "StudyInstanceUID": "1.2.826.0.1.3680043.8.498.1",
        "FrameOfReferenceUID": "1.2.826.0.1.3680043.8.498.2",
        "SeriesInstanceUID": "1.2.826.0.1.3680043.8.498.3",
        "SeriesNumber": 1,
        "Modality": "CT",
        "ImageType": ["ORIGINAL", "PRIMARY", "LOCALIZER"],
        "PatientName": "Test^Patient",
        "PatientID": "TEST-4711",
        "PatientBirthDate": "19500607",
        "PatientSex": "O",
        "PatientPosition": "HFS",
        "StudyDate": "20200102",
        "StudyTime": "030405",
        "StudyID": "1",
        "AccessionNumber": "",
        "ImagePositionPatient": decimals(position),
        "ImageOrientationPatient": decimals(orientation),
        "PixelSpacing": decimals(spacing),
        "Rows": values.shape[0],
        "Columns": values.shape[1],
        "SamplesPerPixel": 1,
        "PhotometricInterpretation": "MONOCHROME2",
        "BitsAllocated": 16,
        "BitsStored": 16,
        "HighBit": 15,
        "PixelRepresentation": 1,
        "RescaleSlope": 1,
        "RescaleIntercept": -1024,
    }
    for keyword, value in (defaults | attributes).items():
        if value is not None:
            setattr(image, keyword, value)
    stored = (values.astype(np.float32) - image.get("RescaleIntercept", 0)) / image.get("RescaleSlope", 1)
    image.add_new("PixelData", "OW", np.rint(stored).astype(np.int32).astype("<i2").tobytes())
    return image


def enhanced_of(images):
    """One multi-frame data set. What the images have in common goes into the shared functional groups."""
    whole = deepcopy(images[0])
    whole.SOPClassUID, whole.NumberOfFrames = uid.EnhancedCTImageStorage, len(images)
    whole.PixelData = b"".join(image.PixelData for image in images)
    shared, frames = Dataset(), [Dataset() for _ in images]
    for sequence, keywords in GROUPS.items():
        items = [Dataset({image[k].tag: image[k] for k in keywords if k in image}) for image in images]
        same = all(item == items[0] for item in items)
        for group, item in zip([shared] if same else frames, items, strict=False):
            setattr(group, sequence, [item])
        for keyword in keywords:
            whole.pop(keyword, None)
    whole.SharedFunctionalGroupsSequence, whole.PerFrameFunctionalGroupsSequence = [shared], frames
    return whole


def save_all(images, folder, *, syntax=uid.ExplicitVRLittleEndian, prefix=""):
    for number, image in enumerate(images):
        save(image, Path(folder) / f"{prefix}{number:04}.dcm", syntax=syntax)
    return Path(folder)


def save(image, path, *, syntax=uid.ExplicitVRLittleEndian, fragments=1):
    """Write ``image``, whose pixels are encoded in place."""
    image.file_meta = FileMetaDataset()
    image.file_meta.MediaStorageSOPClassUID = image.SOPClassUID
    image.file_meta.MediaStorageSOPInstanceUID = image.get("SOPInstanceUID") or "1.2"
    image.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    if syntax == uid.RLELossless:
        image.compress(syntax, generate_instance_uid=False)
    elif syntax in ENCODERS:
        frames = image.pixel_array.reshape(-1, image.Rows, image.Columns)
        encoded = [bytes(ENCODERS[syntax](frame)) for frame in frames]
        image.add_new("PixelData", "OB", encapsulate(encoded, fragments, has_bot=False))
        image["PixelData"].is_undefined_length = True
    elif syntax == uid.ExplicitVRBigEndian:
        image.PixelData = np.frombuffer(image.PixelData, "u2").byteswap().tobytes()
    image.file_meta.TransferSyntaxUID = syntax
    image.preamble = bytes(128)
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    dcmwrite(path, image, implicit_vr=syntax.is_implicit_VR, little_endian=syntax.is_little_endian)
    return Path(path)


def decimals(numbers):
    return [format_number_as_ds(round(float(number), 9)) for number in numbers]
