"""Cuts random patches from NIfTI volumes and their masks, and decodes each volume only once."""

import argparse
import pathlib
import tempfile

import nibabel
import numpy as np

import headrace
from headrace import ops

PATCH = np.array([16, 16, 16])
EPOCHS = 8
Scan = dict[str, np.ndarray]


def make_up_scans(folder: pathlib.Path) -> pathlib.Path:
    """Each has a bright ball, which its mask marks."""
    rng = np.random.default_rng(0)
    for case in range(6):
        shape = rng.integers(24, 40, 3)
        centre = rng.integers(6, shape - 6)
        mask = np.linalg.norm(np.moveaxis(np.indices(tuple(shape)), 0, -1) - centre, axis=-1) < 5
        image = rng.normal(300 + 200 * mask, 20).astype(np.int16)
        for name, voxels in (("images", image), ("masks", mask.astype(np.uint8))):
            (folder / name).mkdir(exist_ok=True)
            volume = nibabel.Nifti1Image(voxels, np.eye(4))
            nibabel.save(volume, folder / name / f"case-{case}.nii.gz")
    return folder


def read(path: pathlib.Path) -> Scan:
    """Both are turned to one orientation, and padded if they are smaller than a patch."""

    def voxels(folder: str) -> np.ndarray:
        volume = nibabel.as_closest_canonical(nibabel.load(path.parents[1] / folder / path.name))
        lacking = np.maximum(PATCH - volume.shape, 0)
        return np.pad(volume.get_fdata(dtype=np.float32), [(0, size) for size in lacking])

    return {"image": voxels("images"), "mask": voxels("masks").astype(np.uint8)}


def random_patch(scan: Scan, rng: np.random.Generator) -> Scan:
    """Half of the patches lie around a marked voxel, since those are rare."""
    shape, marked = np.array(scan["mask"].shape), np.argwhere(scan["mask"])
    centre = rng.choice(marked) if len(marked) and rng.random() < 0.5 else rng.integers(shape)
    corner = np.clip(centre - PATCH // 2, 0, shape - PATCH)
    box = tuple(map(slice, corner, corner + PATCH))
    return {name: voxels[box] for name, voxels in scan.items()}


def show(folder: pathlib.Path) -> None:
    if not (paths := sorted((folder / "images").glob("*.nii*"))):
        raise SystemExit(f"There is no NIfTI file in {folder / 'images'}")
    scans = headrace.MapDataset.source(paths).map(read).cache()
    z_score = ops.Standardize("image", axis=()).fit(scans)
    patches = scans.shuffle(seed=0).repeat(EPOCHS).random_map(random_patch, seed=0)
    batches: headrace.MapDataset[dict[str, np.ndarray]] = patches.map(z_score).batch(4)

    sums, counts = np.zeros(2), np.zeros(2)
    for batch in batches:
        is_marked = batch["mask"].ravel() > 0
        sums += np.bincount(is_marked, batch["image"].ravel(), minlength=2)
        counts += np.bincount(is_marked, minlength=2)
    outside, inside = sums / counts
    print(f"{len(patches)} patches from {len(scans)} volumes")
    print(f"Mean z-score: {inside:.1f} inside the masks, {outside:.1f} outside")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--data", type=pathlib.Path, help="a folder whose images/ and masks/ have files of one name"
    )
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        show(arguments.data or make_up_scans(pathlib.Path(folder)))


if __name__ == "__main__":
    main()
