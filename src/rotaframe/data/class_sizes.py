"""What follows from how many samples each class has."""

import numpy as np

MANY_ABOVE = 100
FEW_BELOW = 20


def shot_groups(train_counts: np.ndarray) -> dict[str, np.ndarray]:
    """Which classes have many (over 100), medium or few (under 20) training samples."""
    many, few = train_counts > MANY_ABOVE, train_counts < FEW_BELOW
    return {"many": many, "medium": ~many & ~few, "few": few}


def balanced_weights(labels: np.ndarray) -> np.ndarray:
    """Sample weights that sum to one and give every class that is present an equal share."""
    counts = np.bincount(labels)
    return 1 / (counts[labels] * np.count_nonzero(counts))
