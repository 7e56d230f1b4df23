"""The first 10 epochs of the RBL paper's 600-epoch schedule, beside the authors' log."""

import argparse
import csv
from pathlib import Path

import rotaframe

AUTHORS_LOSS = {"1": 4.14, "10": 3.34}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="CIFAR-100-LT at ratio 100")
    parser.add_argument("out", type=Path)
    arguments = parser.parse_args()
    options = {"backbone": "resnet32", "recipe": "paper", "stop_after": 10, "val_fraction": 0}
    run = rotaframe.train(arguments.data, arguments.out, **options)
    for row in csv.DictReader((run.folder / "metrics.csv").read_text().splitlines()):
        print(
            f"epoch {row['epoch']}: loss {float(row['loss']):.2f}",
            AUTHORS_LOSS.get(row["epoch"], ""),
        )
    print(f"test accuracy {run.scores['test']['accuracy']:.1%} (authors: 10.3%)")


if __name__ == "__main__":
    main()
