"""Whether the stated score holds where samples are related, and stays put where they are not.

    python benchmarks/folds.py DATA [time] [bursts] [noise] [independent] [--seeds N]

Each line has the balanced accuracy that a run states, then the one on its test data.
"""

import argparse
import io
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from imblearn.over_sampling import SMOTE
from PIL import Image, ImageDraw, ImageEnhance, ImageOps

import rotaframe
from rotaframe.console import quietly
from rotaframe.data.reading import Reading
from rotaframe.runs.planning.training_data import read_splits, screen_splits, with_related_grouped

SIDE = 112
BURSTS_OF_A_CLASS = (30, 25, 20, 16, 14, 12, 10, 9, 8, 8)
TEST_BURSTS_OF_A_CLASS = 30


def scores(data, **options):
    with tempfile.TemporaryDirectory() as scratch:
        found = rotaframe.train(data, Path(scratch, "run"), quiet=True, **options).scores
    return " / ".join(f"{100 * each['balanced_accuracy']:.1f}" for each in found.values()) or "-"


def compare(name, data, folds=("auto", "random"), **options):
    cells = [f"{how}: {scores(data, folds=how, **options)}" for how in folds]
    print(f"{name:34}", *cells, sep="   ", flush=True)


# Each of these makes the frames of one burst from a photo.


def still(photo, frames, random, scenes):
    """A hand-held camera: small shifts, changes of exposure, and noise."""
    for _ in range(frames):
        x, y = random.uniform(0, 10, 2)
        frame = photo.resize((SIDE, SIDE), box=(x, y, x + SIDE - 10, y + SIDE - 10))
        pixels = np.asarray(frame) * random.uniform(0.85, 1.15) + random.normal(
            0, 4, (SIDE, SIDE, 3)
        )
        yield Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def pan(photo, frames, random, scenes):
    """A video that pans from one side of the photo to the other, while it zooms and rolls."""
    start, zooms, rolls = random.random(2), random.uniform(0.6, 0.85, 2), random.uniform(-15, 15, 2)
    for time in np.linspace(0, 1, frames):
        side = SIDE * np.interp(time, (0, 1), zooms)
        x, y = (SIDE - side) * (start.round() + time * (1 - 2 * start.round()))
        turned = photo.rotate(np.interp(time, (0, 1), rolls), Image.Resampling.BILINEAR)
        yield turned.resize((SIDE, SIDE), box=(x, y, x + side, y + side))


def trap(photo, frames, random, scenes):
    """A camera trap: the subject crosses one of a few scenes, which all the classes share."""
    scene = ImageEnhance.Brightness(scenes[random.integers(len(scenes))])
    scene, side = scene.enhance(random.uniform(0.7, 1.2)), int(random.integers(56, 76))
    ImageDraw.Draw(mask := Image.new("L", (side, side))).ellipse((0, 0, side, side), 255)
    for place in np.linspace(*random.uniform(0, SIDE - side, (2, 2)), frames).astype(int):
        (frame := scene.copy()).paste(photo.resize((side, side)), tuple(place), mask)
        yield frame


def augmented(photo, frames, random, scenes):
    """Copies as a labelling tool exports them: mirrored, turned, cropped and brightened."""
    for frame in still(photo, frames, random, scenes):
        frame = ImageOps.mirror(frame) if random.random() < 0.5 else frame
        yield frame.rotate(90 * random.integers(4))


def opened(path):
    return Image.open(path).convert("RGB").resize((SIDE, SIDE), Image.Resampling.BICUBIC)


def write_bursts(source, folder, make, seed, *, lengths=(6,), is_shuffled=False):
    """Class folders of frames, and groups.csv, which has their true bursts.

    Files are numbered in order, or else at random. The test data has a frame each of other bursts.
    """
    random, rows = np.random.default_rng(seed), []
    numbers = np.random.default_rng(seed).permutation(10**4) if is_shuffled else range(10**4)
    large = [each for each in sorted(source.iterdir()) if len(list(each.iterdir())) >= 60]
    chosen = random.choice(large, len(BURSTS_OF_A_CLASS) + 6, replace=False)
    scenes = [opened(min(each.iterdir())) for each in chosen[-6:]]
    for place, count in zip(chosen, BURSTS_OF_A_CLASS, strict=False):
        photos = random.permutation(sorted(place.iterdir()))[: count + TEST_BURSTS_OF_A_CLASS]
        for burst, photo in enumerate(photos):
            frames = list(make(opened(photo), random.choice(lengths), random, scenes))
            split = "train" if burst < count else "test"
            (folder / split / place.name).mkdir(parents=True, exist_ok=True)
            for frame in frames if split == "train" else [frames[random.integers(len(frames))]]:
                path = f"{split}/{place.name}/IMG_{numbers[len(rows)]}.jpg"
                frame.save(folder / path, quality=85)
                rows.append((path, place.name, split, f"{place.name} {burst}"))
    return pd.DataFrame(rows, columns=["path", "label", "split", "group"])


BURSTS = {
    "still": ("cifar100", still, {}),
    "pan": ("cifar100", pan, {}),
    "trap, 1 to 12 frames": ("cifar100", trap, {"lengths": range(1, 13)}),
    "plankton, pan": ("plankton", pan, {}),
    "still, random names": ("cifar100", still, {"is_shuffled": True}),
    "pan, random names": ("cifar100", pan, {"is_shuffled": True}),
    "augmented, random names": ("cifar100", augmented, {"is_shuffled": True, "lengths": (3,)}),
}


def bursts(data, seed, only):
    """`given` is the score with the true bursts in --group-column."""
    for name, (source, make, options) in BURSTS.items():
        if only and name not in only:
            continue
        with tempfile.TemporaryDirectory() as scratch:
            folder, table = Path(scratch, "photos"), Path(scratch, "groups.csv")
            write_bursts(data / source / "train", folder, make, seed, **options).to_csv(
                table, index=False
            )
            compare(name, folder, image_size=SIDE)
            given = scores(table, root=folder, folds="random", image_size=SIDE)
            print(f"{'':34}   given: {given}", flush=True)


def time(data, seed, only):
    compare("eeg-eye-state", data / "tables/eeg-eye-state", split_seed=seed)


def noise(data, seed, only):
    """Two classes, whose labels have nothing to do with the inputs. Chance is 50."""
    random = np.random.default_rng(seed)

    def table(matrix, labels, **columns):
        return pd.DataFrame(matrix).add_prefix("x").assign(**columns, label=labels)

    who = random.permutation(np.repeat(np.arange(120), 8))
    labels = (random.random(120) < 0.35).astype(int)
    visits = random.normal(size=(120, 12))[who] + random.normal(0, 0.2, (len(who), 12))
    compare("visits, with patient_id", table(visits, labels[who], patient_id=who))
    compare("visits, with no identifier", table(visits, labels[who]))
    readings = random.normal(size=(120 * 15, 10)).cumsum(0)
    compare("drifting readings", table(readings, np.repeat(labels, 15)))
    made = SMOTE(random_state=seed).fit_resample(
        random.normal(size=(900, 10)), np.repeat([0, 1], [800, 100])
    )
    compare("rows made by SMOTE", table(*made))
    texts = pd.read_csv(data / "text/banking77/train.csv").text.sample(120, random_state=seed)
    copies = [
        change(text) for text in texts for change in (str.lower, str.upper, "{} Thanks".format)
    ]
    compare("edited texts", (copies, np.repeat(labels, 3)))
    photos = random.permutation(sorted((data / "cifar100/train").glob("*/*1.png")))[:120]
    copies = []
    for photo in map(opened, photos):
        for gain, quality in ((1, 95), (0.9, 60), (1.1, 80)):
            ImageEnhance.Brightness(photo).enhance(gain).save(
                file := io.BytesIO(), "JPEG", quality=quality
            )
            copies.append(np.asarray(Image.open(file)))
    order = random.permutation(len(copies))
    compare("edited photos", (np.stack(copies)[order], labels[order // 3]), image_size=56)


def independent(data, seed, only):
    """A set is trained only if its groups differ from those of --folds random."""
    sets = [
        *sorted(data.glob("tables/*/")),
        *sorted(data.glob("text/*/")),
        data / "cifar100-lt100",
        data / "plankton",
    ]
    for path in sets:
        if path.name == "eeg-eye-state" or (only and path.name not in only):
            continue
        train, test = (next(path.glob(f"{split}.*"), path / split) for split in ("train", "test"))
        with quietly():
            splits = screen_splits(read_splits(train, None, None, Reading()), None)
            auto, plain = (with_related_grouped(splits, how)["train"] for how in ("auto", "random"))
        if auto.grouped_by == plain.grouped_by:
            print(f"{path.name:34}   the same folds", flush=True)
        else:
            compare(path.name, train, test=test, split_seed=seed)
            print(*auto.grouped_by, flush=True)


def main():
    parts = {each.__name__: each for each in (time, bursts, noise, independent)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--only", nargs="+", help="kinds of burst, or independent sets")
    given = parser.parse_args()
    warnings.simplefilter("ignore", rotaframe.RotaframeWarning)
    for part in given.parts:
        for seed in given.seeds:
            parts[part](given.data.expanduser(), seed, given.only)


if __name__ == "__main__":
    main()
