"""Forms of NRRD and MetaImage beyond those of the readers' contract, held to SimpleITK's answers."""

import bz2
import os

import numpy as np
import pytest
import SimpleITK
from support.archives import torso
from support.scans import small_ct

import organloc
from organloc import InputError, read_volume

VOXELS = small_ct((9, 8, 6))[0]
BYTES = VOXELS.T.tobytes()
AXES = "space: LPS\nspace directions: (1,0,0) (0,2,0) (0,0,3)\nspace origin: (4,5,6)\n"
AFFINE = [[1, 0, 0, 4], [0, 2, 0, 5], [0, 0, 3, 6], [0, 0, 0, 1]]
META = (
    "NDims = 3\nDimSize = 9 8 6\nElementType = MET_SHORT\nTransformMatrix = 1 0 0 0 1 0 0 0 1\n"
    "ElementSpacing = 1 2 3\nOffset = 4 5 6\n"
)


def nrrd(axes=AXES, sizes="9 8 6", more="encoding: raw\n"):
    size = f"dimension: {len(sizes.split())}\nsizes: {sizes}\n"
    return f"NRRD0005\ntype: short\nendian: little\n{size}{axes}{more}".encode()


SLICES = {f"s{k}.raw": VOXELS.T[k].tobytes() for k in range(6)}
FORMS = {
    "bzip2": {"a.nrrd": nrrd(more="encoding: bzip2\n\n") + bz2.compress(BYTES)},
    "crlf": {"a.nrrd": nrrd(more="encoding: raw\n\n").replace(b"\n", b"\r\n") + BYTES},
    "at the end": {
        "a.nhdr": nrrd(more="encoding: raw\nbyte skip: -1\ndata file: é.raw\n"),
        "é.raw": b"junk" + BYTES,
    },
    "pattern": {"a.nhdr": nrrd(more="encoding: raw\ndata file: s%d.raw 0 5 1\n"), **SLICES},
    "list": {"a.nhdr": nrrd(more="encoding: raw\ndata file: LIST\n" + "\n".join(SLICES)), **SLICES},
    "in cm": {
        "a.nrrd": nrrd(
            'space: LPS\nspace units: "cm" "cm" "cm"\n'
            "space directions: (.1,0,0) (0,.2,0) (0,0,.3)\nspace origin: (.4,.5,.6)\n"
        )
        + b"\n"
        + BYTES
    },
    "with time": {
        "a.nrrd": nrrd(
            "space: right-anterior-superior-time\nspace origin: (-4,-5,6,0)\n"
            "space directions: (-1,0,0,0) (0,-2,0,0) (0,0,3,0) (0,0,0,1)\n",
            "9 8 6 1",
        )
        + b"\n"
        + BYTES
    },
    "meta list": {"a.mhd": (META + "ElementDataFile = LIST\n" + "\n".join(SLICES)).encode(), **SLICES},
    "meta skipped": {
        "a.mhd": (META + "HeaderSize = 4\nElementDataFile = a.raw\n").encode(),
        "a.raw": b"junk" + BYTES,
    },
    "meta big-endian": {
        "a.mha": (META + "ElementByteOrderMSB = True\nElementDataFile = LOCAL\n").encode()
        + VOXELS.T.astype(">i2").tobytes()
    },
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_volume(form, tmp_path):
    for name, content in FORMS[form].items():
        (tmp_path / name).write_bytes(content)
    volume = read_volume(tmp_path / next(iter(FORMS[form])))
    np.testing.assert_array_equal(volume.voxels, VOXELS)
    np.testing.assert_allclose(volume.grid.affine, AFFINE, atol=1e-9)


@pytest.mark.parametrize("ending", [".nrrd", ".mha"])
def test_channels_are_frames(ending, tmp_path):
    image = SimpleITK.GetImageFromArray(np.stack([VOXELS.T, VOXELS.T + 1], axis=-1), isVector=True)
    SimpleITK.WriteImage(image, tmp_path / f"a{ending}", useCompression=True)
    np.testing.assert_array_equal(read_volume(tmp_path / f"a{ending}", frame=1).voxels, VOXELS + 1)


@pytest.mark.parametrize("ending", [".nrrd", ".mha", ".nii.gz"])
def test_damage_anywhere_in_a_compressed_file_is_refused(ending, tmp_path):
    path = tmp_path / f"a{ending}"
    SimpleITK.WriteImage(SimpleITK.GetImageFromArray(torso()[0][::2, ::2].T), path, useCompression=True)
    sound = path.read_bytes()
    for at in np.linspace(1000, len(sound) - 600, 25).astype(int):
        path.write_bytes(sound[:at] + bytes(512) + sound[at + 512 :])
        with pytest.raises(InputError, match="damaged"):
            read_volume(path)


@pytest.mark.parametrize("ending", [".nrrd", ".mha"])
def test_a_name_that_is_not_utf8_is_written_and_read(ending, tmp_path):
    voxels, grid = torso()
    cropped = organloc.crop(organloc.Volume(voxels, grid), "liver")
    (path,) = cropped.save(tmp_path / os.fsdecode(b"caf\xe9" + ending.encode()))
    np.testing.assert_array_equal(read_volume(path).voxels, cropped.volume.voxels)
