"""Time and peak memory of `inspect`, `train` and `predict` as a mixed table grows."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from scale import measure

SIZES = (100_000, 300_000, 1_000_000)
CLASSES = 10


def write_table(file, rows):
    """Twelve numbers, one with gaps; two categories; True/False; and a date."""
    generator = np.random.default_rng(0)
    centres = generator.normal(size=(CLASSES, 12)) / 2
    shares = 0.5 ** np.arange(CLASSES)
    labels = generator.choice(CLASSES, rows, p=shares / shares.sum())
    numbers = centres[labels] + generator.normal(size=(rows, 12))
    numbers[generator.random(rows) < 0.05, 0] = np.nan
    days = pd.to_timedelta(generator.integers(1000, size=rows), unit="D")
    pd.DataFrame(numbers.round(3)).add_prefix("x").assign(
        region=np.char.add("r", ((labels + generator.integers(12, size=rows)) % 20).astype(str)),
        plan=generator.choice(["free", "basic", "pro"], rows),
        late=generator.random(rows) < 0.1 + labels / 20,
        opened=pd.Timestamp("2020-01-01") + days,
        label=labels,
    ).to_csv(file, index=False)


def main() -> None:
    for rows in SIZES:
        with tempfile.TemporaryDirectory() as scratch:
            data, run = Path(scratch, "data.csv"), Path(scratch, "run")
            write_table(data, rows)
            for arguments in (
                ["inspect", data],
                ["train", data, "--out", run],
                ["predict", run, data],
            ):
                print(f"{rows:,} rows, {arguments[0]}:", measure(arguments, scratch), flush=True)


if __name__ == "__main__":
    main()
