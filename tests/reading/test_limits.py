"""Large inputs, each in a process whose memory and time are capped."""

import gzip
import os
import struct
import subprocess
import sys
import zipfile

import nibabel
import numpy as np
import pytest
from support.dicom import enhanced_of, save, series_of, write_series

from organloc import InputError
from organloc.dicom import files
from organloc.reading import read_volume

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs rlimits and sparse files")

CAPPED = """
import resource, sys
from organloc import InputError
from organloc.reading import open_volume
from organloc.reading.working_image import working_image
from organloc.threads import set_threads

set_threads(2)
mapped = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (mapped + 400 * 2**20,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
for path in sys.argv[1:]:
    try:
        print(working_image(open_volume(path)).hu.shape)
    except InputError as error:
        print(error)
"""


def capped(*paths):
    environment = os.environ | {"MALLOC_ARENA_MAX": "1"}  # a thread's own arena reserves 64 MiB unused
    return subprocess.check_output(
        [sys.executable, "-c", CAPPED, *paths], text=True, env=environment
    ).splitlines()


def nifti_header(shape):
    header = nibabel.Nifti1Header()
    header.set_data_shape(shape)
    header.set_data_dtype(np.int16)
    header.set_sform(np.diag([0.45, 0.45, 0.3, 1]), 1)
    header["scl_slope"], header["scl_inter"], header["vox_offset"] = 1, -1000, 352
    return header.binaryblock + bytes(4)


def test_a_scan_of_six_gigabytes_is_read_in_little_memory(tmp_path):
    path = tmp_path / "large.nii"
    path.write_bytes(nifti_header((1024, 1024, 3000)))
    os.truncate(path, 352 + 2 * 1024 * 1024 * 3000)
    assert capped(path) == ["(146, 146, 300)"]
    path.unlink()


def test_claims_past_the_limit_are_refused_before_memory_is_taken(tmp_path, ct):
    (tmp_path / "a.nii.gz").write_bytes(gzip.compress(nifti_header((30_000, 30_000, 30_000))))
    (tmp_path / "b.nii.gz").write_bytes(gzip.compress(nifti_header((1024, 1024, 3000))))
    (tmp_path / "c.mha").write_text(
        "NDims = 3\nDimSize = 4000 4000 4000\nElementType = MET_SHORT\nElementDataFile = LOCAL\n"
    )
    write_series(tmp_path / "d", *ct, Rows=60_000, Columns=60_000)
    enhanced = enhanced_of(series_of(*ct))
    enhanced.NumberOfFrames = 2_000_000_000
    save(enhanced, tmp_path / "e.dcm")
    with zipfile.ZipFile(tmp_path / "f.zip", "w") as archive:
        for name in "12345":
            archive.writestr(name, b"thirteen long")
    sizes = struct.pack("<II", 13, 13), struct.pack("<II", 13, 4_000_000_000)
    (tmp_path / "f.zip").write_bytes((tmp_path / "f.zip").read_bytes().replace(*sizes))
    paths = sorted(tmp_path.iterdir())
    for path, message in zip(paths, capped(*paths), strict=True):
        assert str(path) in message
        assert ("too small for" if path.name == "b.nii.gz" else "limit is") in message


def test_a_folder_of_too_many_files_is_refused(tmp_path, ct, monkeypatch):
    monkeypatch.setattr(files, "MAX_FILES", 10)
    with pytest.raises(InputError, match="more than 10 files"):
        read_volume(write_series(tmp_path, *ct))
