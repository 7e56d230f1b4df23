"""What a model makes of each sample, in memory that does not grow with the classes."""

import numpy as np

from rotaframe.data.reading import Reading
from rotaframe.data.samples import Samples
from rotaframe.decide.logits import softmax
from rotaframe.errors import InputError
from rotaframe.runs.stored.model import Model
from rotaframe.serve.predictor import Predictor
from rotaframe.serve.request import Asked, Request
from rotaframe.serve.rules.status import Status

CANDIDATES = 5


class ScoreTable:
    """One model's scores. `numbers` give each of its classes a place in the catalogue."""

    def __init__(self, count: int, model: Model | None, numbers: list[int]) -> None:
        self.model, self._numbers = model, np.array(numbers)
        self.is_scored = np.zeros(count, bool)
        self.candidates = np.zeros((count, CANDIDATES), np.int32)
        self.probabilities = np.zeros((count, CANDIDATES), np.float32)
        """Free of any prior, and 0 for a candidate that is only padding."""
        self.statuses = np.full(count, "", "U7")
        self.novelty = np.zeros(count, np.float32)
        self.suspects: np.ndarray | None = None
        """Rows whose labels look wrong, the worst first. None without held-out scores."""
        self.reasons: dict[int, tuple[str, ...]] = {}
        """By row: the words or cells behind the likeliest class, once they have been asked for."""

    def score(self, rows: np.ndarray, samples: Samples, features: np.ndarray) -> None:
        """With the statuses that `predict` would give."""
        model, start = self.model, 0
        assert model is not None
        request = Request(model.classes, model.trust, model.preprocessors)
        status = Status(request)
        for logits in model.logit_batches(features):
            part, start = np.arange(start, start + len(logits)), start + len(logits)
            if columns := status(request.scored(samples.take(part), logits)):
                self.statuses[rows[part]] = columns["status"]
                self.novelty[rows[part]] = columns["novelty"]
            self.rank(rows[part], logits)

    def rank(self, rows: np.ndarray, logits: np.ndarray) -> None:
        """From the model's (N, C) logits, or held-out ones."""
        assert self.model is not None
        logits = logits + self.model.classes.shift("uniform")
        best = np.argsort(-logits, axis=1)[:, :CANDIDATES]
        self.candidates[rows, : best.shape[1]] = self._numbers[best]
        self.probabilities[rows, : best.shape[1]] = np.take_along_axis(softmax(logits), best, 1)
        self.is_scored[rows] = True

    def explain(self, row: int, sample: Samples, device: str) -> None:
        assert self.model is not None
        predictor = Predictor(self.model, device)
        query = predictor.query(Asked(explain=True, prior="uniform"), Reading())
        try:
            (answer,) = predictor.answer(query, predictor.score([sample]))
        except InputError:  # Embeddings have no words or cells to name.
            self.reasons[row] = ()
        else:  # The page ranks a training sample by held-out scores, which may disagree.
            number = self._numbers[self.model.classes.names.index(answer.label)]
            is_shown = number == self.candidates[row, 0]
            self.reasons[row] = (answer.because or ()) if is_shown else ()
