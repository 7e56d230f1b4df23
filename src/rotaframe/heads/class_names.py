"""A head that goes by the names of the classes, for a model of images and text."""

from collections.abc import Sequence

import numpy as np

from rotaframe.heads.head import Block, Head, Setting, TrainingRows
from rotaframe.heads.linear import Linear


class ClassNames(Head):
    """Class c's logit is cos(`projection` x, `vectors`[c]). It learns nothing from the samples.

    `projection` is (e, m), for the first m features. `vectors` is (C, e), with zeros for a class
    that has no name.
    """

    name = "names"
    # Names are on trial even when they mean nothing, so chance must not let them in.
    needed_evidence = 2

    def __init__(self, blocks: Sequence[Block], projection: np.ndarray, vectors: np.ndarray):
        super().__init__([blocks[0]._replace(columns=blocks[0].columns[: projection.shape[1]])])
        self.named = np.count_nonzero(vectors, axis=1) > 0
        self._scorer = Linear(tuple((w, np.zeros(len(w), "f4")) for w in (projection, vectors)))

    def fit(self, data: TrainingRows, setting: Setting) -> Linear:
        return self._scorer
