"""A first look, with no network and no data of one's own."""

import shlex
from pathlib import Path

from rotaframe.cli.output import print_scores
from rotaframe.console import printable
from rotaframe.data.cache import default_cache_folder

_TEST_IMAGES_PER_DIGIT = 50
_TRAINING_COUNTS = (120, 80, 52, 34, 22, 14, 9, 6, 4, 3)


def demo(*, seed: int = 0, quiet: bool = False) -> None:
    """Train plain cross-entropy and RBL on long-tailed digits, and show them side by side.

    Args:
        seed: Decides the start and the batches, which both methods share.
        quiet: Show no progress, only results and warnings.
    """
    from rotaframe import train

    # Not a temporary folder, since the last line invites a review of what is in it.
    home, scores = default_cache_folder().expanduser() / "demo", {}
    _write_digits(home)
    for method, title in (("ce", "plain cross-entropy (ce)"), ("rbl", "RBL (rbl)")):
        run = train(
            home / "digits",
            home / method,
            method=method,
            backbone="resnet20",
            augment="shift",
            epochs=12,
            batch_size=32,
            seed=seed,
            quiet=quiet,
            cache=home / "cache",
            overwrite=True,
        )
        scores[title] = run.scores["test"]
    most, fewest = _TRAINING_COUNTS[0], _TRAINING_COUNTS[-1]
    print(f"\nResNet-20 from scratch on handwritten digits: {most} zeros, down to {fewest} nines.")
    print_scores("Test accuracy (%)", scores, run.classes)
    print("\nTo train on your own images, one folder a class: rotaframe train FOLDER")
    command = shlex.join(["rotaframe", "review", str(run.folder), str(home / "unlabelled")])
    print(printable(f"To label more of these digits in your browser, and retrain: {command}"))


def _write_digits(root: Path) -> None:
    import numpy as np
    from PIL import Image
    from sklearn.datasets import load_digits

    digits = load_digits()
    generator = np.random.default_rng(0)
    for digit, count in enumerate(_TRAINING_COUNTS):
        rows = generator.permutation(np.flatnonzero(digits.target == digit))
        test, train, rest = np.split(rows, np.cumsum([_TEST_IMAGES_PER_DIGIT, count]))
        for folder, chosen, names in (
            (root / f"digits/train/{digit}", train, range(len(train))),
            (root / f"digits/test/{digit}", test, range(len(test))),
            (root / "unlabelled", rest, rest),
        ):
            folder.mkdir(parents=True, exist_ok=True)
            for name, image in zip(names, digits.images[chosen], strict=True):
                Image.fromarray((image * 255 / 16).astype(np.uint8)).save(folder / f"{name}.png")
