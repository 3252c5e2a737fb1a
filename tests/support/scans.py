"""A small CT with no symmetry, and ways to store it otherwise without moving it in the patient."""

import itertools

import nibabel
import numpy as np

from organloc.core.geometry import LPS_TO_RAS
from organloc.reading import open_volume
from organloc.reading.working_image import working_image

AXIS_ORDERS = [
    (order, flips)
    for order in itertools.permutations(range(3))
    for flips in itertools.product([False, True], repeat=3)
]


def small_ct(shape=(41, 35, 14), spacing=(0.9, 1.4, 2.5), origin=(-20.0, 31.0, -400.0)):
    """Voxels in HU and their LPS affine: a noisy body in air, with fat, a lung and a bone."""
    x, y, z = np.meshgrid(*(np.linspace(-1, 1, n) for n in shape), indexing="ij")
    hu = np.select(
        [
            (x - 0.3) ** 2 + (y - 0.4) ** 2 < 0.02,
            (x + 0.3) ** 2 + (y + 0.1) ** 2 + (z - 0.5) ** 2 / 4 < 0.08,
            x**2 + y**2 < 0.55,
            x**2 + y**2 < 0.8,
        ],
        [700, -820, 45, -100],
        -1000,
    )
    noise = np.random.default_rng(0).normal(0, 9, shape)
    affine = np.diag([*spacing, 1.0])
    affine[:3, 3] = origin
    return np.rint(hu + noise).clip(-1024).astype(np.int16), affine


def reordered(voxels, affine, order, flips):
    affine = affine[:, [*order, 3]]
    voxels = voxels.transpose(order)
    for axis in np.flatnonzero(flips):
        affine[:, 3] += affine[:, axis] * (voxels.shape[axis] - 1)
        affine[:, axis] *= -1
        voxels = np.flip(voxels, axis)
    return voxels, affine


def nifti_of(voxels, affine, kind=nibabel.Nifti1Image):
    return kind(voxels, LPS_TO_RAS @ affine, dtype=voxels.dtype)


def write_nifti(path, voxels, affine):
    path.parent.mkdir(parents=True, exist_ok=True)
    nibabel.save(nifti_of(voxels, affine), path)
    return path


def seen(source, **options):
    """What the localizer would be given."""
    return working_image(open_volume(source, **options))


def codes(read):
    return [finding.code for finding in read.findings]


def assert_same(one, other, *, hu=0, mm=0.01):
    np.testing.assert_allclose(one.hu.box.walls, other.hu.box.walls, rtol=0, atol=mm)
    np.testing.assert_allclose(one.hu.values, other.hu.values, rtol=0, atol=hu)
