"""The lists of samples that the page can show."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, Self

import numpy as np
from pydantic import BaseModel, model_validator

from rotaframe.data.splits import at_most_per_class
from rotaframe.review.catalogue import Catalogue
from rotaframe.review.choosing import most_useful
from rotaframe.review.grouping import groups_to_name, most_typical, separation
from rotaframe.review.scores import ScoreTable
from rotaframe.review.similarity import Similarity

PAGE_SIZE = 60

_MOST_TO_STAND_FOR_A_CLASS = 500
_MOST_TO_COVER_A_CLASS = 8
_LEAST_SHARE_UNKNOWN = 1 / 3
_LEAST_SEPARATION = 1.3
_MOST_APART, _MOST_SHARE_APART = 5, 0.1
_EXAMPLES = 6
_STRAYS = "In no group"


class Query(BaseModel):
    queue: Literal[
        "groups", "useful", "check", "unknown", "suspects", "random", "yours", "skipped",
        "class", "predicted", "like",
    ]  # fmt: skip
    name: str | None = None
    """The class that the last three are about."""
    sample: int | None = None
    """Or the sample that "like" is about."""
    with_labelled: bool = False
    shown: list[int] = []
    """What the page has already. Labelling shifts a queue, so an offset would miss samples."""

    @model_validator(mode="after")
    def _has_its_subject(self) -> Self:
        has_subject = self.name is not None or (self.queue == "like" and self.sample is not None)
        if self.queue in ("class", "predicted", "like") and not has_subject:
            raise ValueError(f"The queue {self.queue!r} needs the name of a class.")
        return self


class Page(NamedTuple):
    rows: np.ndarray
    headings: list[str] | None
    """The group of each row, in a queue that has groups."""
    remaining: int


class Groups:
    """Groups of rows, end to end."""

    def __init__(self, groups: Sequence[np.ndarray] = ()) -> None:
        self.sizes = np.array(list(map(len, groups)), int)
        self.rows = np.concatenate([np.arange(0), *groups])
        self.numbers = np.arange(len(groups)).repeat(self.sizes)

    def among(self, is_wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The wanted rows and their groups. What is left of a group that was named comes last."""
        rows, numbers = self.rows[is_wanted[self.rows]], self.numbers[is_wanted[self.rows]]
        is_remnant = 2 * np.bincount(numbers, minlength=len(self.sizes)) <= self.sizes
        order = np.argsort(is_remnant[numbers], kind="stable")
        return rows[order], numbers[order]


class Queues:
    def __init__(self, catalogue: Catalogue, similarity: Similarity) -> None:
        self._catalogue, self._similarity, self._to_name = catalogue, similarity, Groups()
        self.follow(ScoreTable(len(catalogue.samples), None, []))

    def follow(self, scores: ScoreTable) -> None:
        """Go by another model from now on."""
        self.scores, self._unknown = scores, Groups()

    def sizes(self) -> dict[str, int]:
        return {name: int(mask.sum()) for name, mask in self._members().items()}

    def page(self, query: Query) -> Page:
        catalogue, scores = self._catalogue, self.scores
        is_wanted = self._members().get(query.queue)
        is_wanted = self._about(query) if is_wanted is None else is_wanted
        is_wanted[query.shown] = False
        rows, size, headings = np.flatnonzero(is_wanted), PAGE_SIZE, None
        suggested, confidence = scores.candidates[rows, 0], scores.probabilities[rows, 0]
        match query.queue:
            case "groups":
                rows, numbers = self._to_name.among(is_wanted)
                # A group is named at once, so it is never cut at the end of a page.
                size = int(np.isin(numbers, numbers[:size]).sum())
                headings = [f"Group {n + 1}" for n in numbers[:size]]
            case "useful":
                rows = self._most_useful(rows, np.array(query.shown, int))
            case "check":
                rows = rows[np.lexsort((-confidence, suggested, catalogue.counts()[suggested]))]
                headings = [catalogue.classes[n] for n in scores.candidates[rows[:size], 0]]
            case "unknown":
                grouped, numbers = self._unknown.among(is_wanted)
                strays = np.setdiff1d(rows, grouped)
                rows = np.r_[grouped, strays[np.argsort(-scores.novelty[strays], kind="stable")]]
                headings = ([f"Group {n + 1}" for n in numbers[:size]] + [_STRAYS] * size)[:size]
            case "suspects" if scores.suspects is not None:
                rows = scores.suspects[is_wanted[scores.suspects]]
            case "random":
                rows = (drawn := catalogue.random_sample())[is_wanted[drawn]]
            case "yours" | "class":
                rows = rows[np.argsort(-catalogue.decided_at[rows], kind="stable")]
            case "predicted":
                rows = rows[np.argsort(-confidence, kind="stable")]
            case "like" if len(rows):
                rows = rows[np.argsort(-self._similarity.to(self._anchors(query))[rows])]
        return Page(rows[:size], headings, max(0, int(is_wanted.sum()) - size))

    def examples(self, name: str) -> np.ndarray:
        """The most typical of a class's labelled samples."""
        if len(rows := self._standing_for(self._number(name))):
            return rows[most_typical(self._similarity.vectors[rows])[:_EXAMPLES]]
        return np.flatnonzero(self._catalogue.labels == self._number(name))[:_EXAMPLES]

    def regroup(self) -> None:
        """Find the groups to name, and the unknown ones. Slow, and it needs no lock."""
        catalogue, vectors = self._catalogue, self._similarity.vectors
        labels, is_known = catalogue.labels.copy(), self._similarity.is_known
        named = np.flatnonzero((labels >= 0) & is_known)
        if len(named):
            named = named[at_most_per_class(labels[named], _MOST_TO_COVER_A_CLASS, 0)]
        groups = groups_to_name(vectors, np.flatnonzero(catalogue.is_open & is_known), named)
        unknown = self._apart([rows for rows in groups if self.scores.is_scored[rows].all()])
        self._to_name, self._unknown = Groups(groups), Groups(unknown)

    def _apart(self, groups: list[np.ndarray]) -> list[np.ndarray]:
        """Those that lie furthest from the class that the model gives them, or that look unknown.

        In a pile much larger than the training data every group is closer to itself than to its
        class, so distance alone picks only a share of them.
        """
        scores, vectors, found = self.scores, self._similarity.vectors, np.zeros(len(groups))
        given = np.array([np.bincount(scores.candidates[rows, 0]).argmax() for rows in groups])
        for label in np.unique(given):
            members = vectors[self._standing_for(label)]
            for each in np.flatnonzero(given == label) if len(members) else ():
                found[each] = separation(vectors[groups[each]], members)
        most = max(_MOST_APART, _MOST_SHARE_APART * len(groups))
        return [
            groups[each]
            for place, each in enumerate(np.argsort(-found))
            if (place < most and found[each] > _LEAST_SEPARATION)
            or np.mean(scores.statuses[groups[each]] == "unknown") >= _LEAST_SHARE_UNKNOWN
        ]

    def _members(self) -> dict[str, np.ndarray]:
        catalogue, scores = self._catalogue, self.scores
        is_open, is_yours = catalogue.is_open, catalogue.decided_at > 0
        is_as_given = (catalogue.labels >= 0) & ~is_yours & ~catalogue.is_skipped

        def among(rows: np.ndarray | None) -> np.ndarray:
            mask = np.zeros_like(is_open)
            mask[[] if rows is None else rows] = True
            return mask

        return {
            "groups": is_open & among(self._to_name.rows),
            "useful": is_open & scores.is_scored,
            "check": is_open & (scores.statuses == "check"),
            "unknown": is_open & ((scores.statuses == "unknown") | among(self._unknown.rows)),
            "suspects": is_as_given & among(scores.suspects),
            "random": is_open & among(catalogue.random_sample()),
            "yours": is_yours,
            "skipped": catalogue.is_skipped.copy(),
        }

    def _about(self, query: Query) -> np.ndarray:
        catalogue, scores, number = self._catalogue, self.scores, self._number(query.name)
        if query.queue == "class":
            return catalogue.labels == number
        if query.queue == "predicted":
            return catalogue.is_open & scores.is_scored & (scores.candidates[:, 0] == number)
        is_wanted = catalogue.is_listed if query.with_labelled else catalogue.is_open
        return is_wanted & self._similarity.is_known & bool(len(self._anchors(query)))

    def _number(self, name: str | None) -> int:
        classes = self._catalogue.classes
        return classes.index(name) if name in classes else len(classes)

    def _anchors(self, query: Query) -> np.ndarray:
        if query.sample is None:
            return self._standing_for(self._number(query.name))
        return np.array([query.sample])[self._similarity.is_known[[query.sample]]]

    def _standing_for(self, label: int) -> np.ndarray:
        rows = np.flatnonzero((self._catalogue.labels == label) & self._similarity.is_known)
        return rows[:: 1 + len(rows) // _MOST_TO_STAND_FOR_A_CLASS]

    def _most_useful(self, rows: np.ndarray, shown: np.ndarray) -> np.ndarray:
        """What is on the page and not yet labelled counts as if it soon would be."""
        scores, counts = self.scores, self._catalogue.counts().astype(np.float32)
        waiting = shown[self._catalogue.is_open[shown]]
        np.add.at(counts, scores.candidates[waiting], scores.probabilities[waiting])
        return rows[
            most_useful(scores.candidates[rows], scores.probabilities[rows], counts, PAGE_SIZE)
        ]
