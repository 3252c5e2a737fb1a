"""The triangulated mesh of one view: its landmarks, and a band round them."""

import numpy as np
from scipy.spatial import ConvexHull, Delaunay

BAND = 40.0  # mm outside the outermost landmarks: an organ's edge shows only against what lies beyond it


def mesh_vertices(mean: np.ndarray) -> np.ndarray:
    """(vertices, landmarks): each vertex as a weighted sum of the landmarks, so the band follows them.

    The landmarks come first. Then each on the hull of ``mean`` (landmarks, 2) has a twin, further out.
    """
    count, hull = len(mean), ConvexHull(mean).vertices
    stretch = BAND / np.linalg.norm(mean[hull] - mean.mean(axis=0), axis=1, keepdims=True)
    return np.vstack([np.eye(count), (1 + stretch) * np.eye(count)[hull] - stretch / count])


def mesh_warp(mean: np.ndarray, spacing: float) -> np.ndarray:
    """(points, landmarks): weights that place a grid, regular in the ``mean`` shape, on any landmarks."""
    vertices = mesh_vertices(mean)
    mesh = Delaunay(vertices @ mean)
    axes = (np.arange(low, high, spacing) for low, high in zip(mesh.min_bound, mesh.max_bound, strict=True))
    grid = np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, 2)
    triangle = mesh.find_simplex(grid)
    grid, triangle = grid[triangle >= 0], triangle[triangle >= 0]
    two = np.einsum("pij,pj->pi", mesh.transform[triangle, :2], grid - mesh.transform[triangle, 2])
    barycentric = np.column_stack([two, 1 - two.sum(axis=1)])
    return np.einsum("pc,pcl->pl", barycentric, vertices[mesh.simplices[triangle]]).astype(np.float32)
