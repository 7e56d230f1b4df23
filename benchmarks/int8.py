"""One frozen run's accuracy from exact and from int8 features of the same validation images."""

import argparse
from pathlib import Path

from from_scratch import left_out

from rotaframe.data.splits import at_most_per_class
from rotaframe.evaluation.metrics import balanced_accuracy
from rotaframe.training.machine import Machine
from rotaframe.training.model import Model


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="a frozen run on CIFAR-100-LT")
    parser.add_argument("data", type=Path)
    parser.add_argument("--each", type=int, default=10, help="images a class")
    arguments = parser.parse_args()
    model, images = Model.open(arguments.run / "model"), left_out(arguments.data)
    images = images.take(at_most_per_class(images.labels, arguments.each, seed=0))
    predictions = []
    for name in ("fp32", "int8"):
        model.encoder.int8 = name == "int8"
        logits = model.classifier(model.encoder.encode(images, Machine("cpu")))
        predictions.append(logits.argmax(1))
        print(f"{name}: {balanced_accuracy(logits, images.labels):.1%}")
    print(f"{(predictions[0] != predictions[1]).sum()} of {len(images)} predictions differ")


if __name__ == "__main__":
    main()
