"""Point clouds sampled from ModelNet: its OFF meshes, or voxel grids in an .npz file."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from rotaframe.console import track, warn
from rotaframe.data.readers.arrays import load_arrays
from rotaframe.errors import InputError, first_line


class Clouds(NamedTuple):
    points: np.ndarray
    """(N, points, 3), each cloud centred and scaled into the unit ball."""
    labels: np.ndarray


def read_clouds(path: Path, points: int) -> list[Clouds]:
    """The training and test clouds of CLASS/{train,test}/*.off, or of an .npz file's grids."""
    read = _from_meshes if path.is_dir() else _from_voxels
    return [read(path, split, points, np.random.default_rng(0)) for split in ("train", "test")]


def read_off(path: Path) -> np.ndarray:
    """A mesh as (triangles, 3 corners, 3 coordinates)."""
    try:
        lines = [line.partition("#")[0].strip() for line in path.read_text("latin-1").splitlines()]
        if not lines[0].startswith("OFF"):
            raise ValueError("it does not begin with OFF")
        # Many of ModelNet40's files lack the line break after OFF.
        counts, *rows = (line.split() for line in [lines[0][3:], *lines[1:]] if line)
        vertex_count, face_count = int(counts[0]), int(counts[1])
        if len(rows) < vertex_count + face_count:
            raise ValueError("it ends early")
        vertices = np.array([row[:3] for row in rows[:vertex_count]], np.float64)
        fans = [
            (face[1], face[corner], face[corner + 1])
            for face in rows[vertex_count : vertex_count + face_count]
            for corner in range(2, int(face[0]))
        ]
        return vertices[np.array(fans, np.int64).reshape(-1, 3)]
    except (OSError, IndexError, ValueError) as error:
        raise InputError(f"{path} is not a whole OFF mesh: {first_line(error)}.") from error


def _from_meshes(root: Path, split: str, points: int, generator: np.random.Generator) -> Clouds:
    classes = sorted(folder.parent.name for folder in root.glob("*/train"))
    files = [file for name in classes for file in sorted((root / name / split).glob("[!.]*.off"))]
    if not files:
        raise InputError(f"{root} holds no meshes under CLASS/{split}.")
    clouds = []
    for file in track(files, "Sampling meshes", len(files)):
        triangles = read_off(file)
        sides = triangles[:, 1:] - triangles[:, :1]
        areas = np.linalg.norm(np.cross(sides[:, 0], sides[:, 1]), axis=1)
        if not 0 < areas.sum() < np.inf:
            raise InputError(f"{file} has no surface to sample.")
        chosen = triangles[generator.choice(len(areas), points, p=areas / areas.sum())]
        clouds.append((generator.dirichlet(np.ones(3), points)[..., None] * chosen).sum(1))
    return _normalised(clouds, np.array([classes.index(file.parts[-3]) for file in files]))


def _from_voxels(path: Path, split: str, points: int, generator: np.random.Generator) -> Clouds:
    arrays = load_arrays(path)
    grids, labels = arrays.get(f"x_{split}"), arrays.get(f"y_{split}")
    if grids is None or labels is None or grids.ndim != 4 or not grids.any():
        raise InputError(f"{path} needs x_{split}, which holds 3-D grids, and y_{split}.")
    if not (is_filled := grids.any((1, 2, 3))).all():
        warn(f"{path}: left out {(~is_filled).sum():,} empty grids of x_{split}.")
    cells = (generator.choice(np.argwhere(grid), points) for grid in grids[is_filled])
    return _normalised([each + generator.random((points, 3)) for each in cells], labels[is_filled])


def _normalised(clouds: list[np.ndarray], labels: np.ndarray) -> Clouds:
    points = np.stack(clouds)
    points -= points.mean(1, keepdims=True)
    points /= np.linalg.norm(points, axis=2).max(1)[:, None, None]
    return Clouds(points.astype(np.float32), labels.astype(np.int64))
