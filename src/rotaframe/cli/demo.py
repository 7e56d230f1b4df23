"""A first look, with no network and no data of one's own."""

import tempfile
from pathlib import Path

from rotaframe.cli.output import print_scores

_TEST_IMAGES_PER_DIGIT = 50
_TRAINING_COUNTS = (120, 80, 52, 34, 22, 14, 9, 6, 4, 3)


def demo(*, seed: int = 0, quiet: bool = False) -> None:
    """Train plain cross-entropy and RBL on long-tailed digits, and show them side by side.

    Args:
        seed: Decides the start and the batches, which both methods share.
        quiet: Show no progress, only results and warnings.
    """
    from rotaframe import train

    scores = {}
    with tempfile.TemporaryDirectory() as scratch:
        data = Path(scratch, "digits")
        _write_digits(data)
        for method, title in (("ce", "plain cross-entropy (ce)"), ("rbl", "RBL (rbl)")):
            run = train(
                data,
                Path(scratch, method),
                method=method,
                backbone="resnet20",
                augment="shift",
                epochs=12,
                batch_size=32,
                seed=seed,
                quiet=quiet,
                cache=Path(scratch, "cache"),
            )
            scores[title] = run.scores["test"]
    most, fewest = _TRAINING_COUNTS[0], _TRAINING_COUNTS[-1]
    print(f"\nResNet-20 from scratch on handwritten digits: {most} zeros, down to {fewest} nines.")
    print_scores("Test accuracy (%)", scores, run.classes)
    print("Next, your own images, one folder a class: rotaframe train FOLDER")


def _write_digits(root: Path) -> None:
    import numpy as np
    from PIL import Image
    from sklearn.datasets import load_digits

    digits = load_digits()
    generator = np.random.default_rng(0)
    for digit, count in enumerate(_TRAINING_COUNTS):
        images = generator.permutation(digits.images[digits.target == digit])
        test, train = np.split(images, [_TEST_IMAGES_PER_DIGIT])
        for split, chosen in (("train", train[:count]), ("test", test)):
            folder = root / split / str(digit)
            folder.mkdir(parents=True)
            for number, image in enumerate(chosen):
                Image.fromarray((image * 255 / 16).astype(np.uint8)).save(folder / f"{number}.png")
