"""Which samples each step sees. A pure function of the seed and the epoch, so that it resumes."""

from dataclasses import dataclass

import numpy as np

from rotaframe.data.splits import at_most_per_class


@dataclass(frozen=True)
class Draw:
    """One process's share of one step."""

    rows: np.ndarray
    balanced_rows: np.ndarray
    """As many samples again, with all classes equally likely."""
    seed: int
    """For everything else that is random in the step."""


@dataclass(frozen=True)
class Sampler:
    """Shuffles the samples and deals whole batches to the processes. A partial batch is dropped.

    `class_cap` limits each class to that many samples an epoch, drawn afresh every time.
    """

    labels: np.ndarray
    batch_size: int
    seed: int
    class_cap: int | None = None
    process: int = 0
    processes: int = 1

    @property
    def counts(self) -> np.ndarray:
        """Samples per class in one epoch: the prior that the model is trained under."""
        return np.bincount(self.labels).clip(max=self.class_cap or len(self.labels))

    @property
    def steps(self) -> int:
        """Steps in one epoch, on every process."""
        return int(self.counts.sum()) // (self._size * self.processes)

    def epoch(self, epoch: int) -> list[Draw]:
        generator = np.random.default_rng([self.seed, epoch])
        kept = at_most_per_class(
            self.labels, self.class_cap or len(self.labels), [self.seed, epoch, 1]
        )
        shape = (self.steps, self.processes, self._size)
        rows = generator.permutation(kept)[: np.prod(shape)].reshape(shape)
        chances = 1 / np.bincount(self.labels)[self.labels]
        balanced = generator.choice(len(self.labels), shape, p=chances / chances.sum())
        seeds = generator.integers(2**31, size=shape[:2])
        mine = (slice(None), self.process)
        return list(map(Draw, rows[mine], balanced[mine], seeds[mine].tolist()))

    @property
    def _size(self) -> int:
        return max(1, min(self.batch_size, int(self.counts.sum()) // self.processes))
