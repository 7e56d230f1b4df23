"""The lists of samples that the page can show."""

from typing import Literal, NamedTuple

import numpy as np
from pydantic import BaseModel

from rotaframe.data.splits import at_most_per_class
from rotaframe.review.catalogue import Catalogue
from rotaframe.review.choosing import groups_of, likeness_within_classes, most_useful
from rotaframe.review.survey import Survey

PAGE_SIZE = 60

_MOST_TO_GROUP = 2000
_MOST_TO_STAND_FOR_A_CLASS = 200
_MOST_TO_MEASURE_A_CLASS = 8
_EXAMPLES = 6
_STRAYS = "In no group"


class Query(BaseModel):
    queue: Literal[
        "useful", "check", "unknown", "suspects", "yours", "skipped", "class", "predicted", "like"
    ]
    name: str | None = None
    """The class that the last three are about."""
    sample: int | None = None
    """Or the sample that "like" is about."""
    with_labelled: bool = False
    shown: list[int] = []
    """What the page has already. Labelling shifts a queue, so an offset would miss samples."""


class Page(NamedTuple):
    rows: np.ndarray
    headings: list[str] | None
    """The group of each row, in a queue that has groups."""
    remaining: int


class Queues:
    def __init__(self, catalogue: Catalogue, survey: Survey, suspects: np.ndarray) -> None:
        self._catalogue, self._survey, self._suspects = catalogue, survey, suspects
        self._groups: list[np.ndarray] = []

    def sizes(self) -> dict[str, int]:
        return {name: int(mask.sum()) for name, mask in self._members().items()}

    def page(self, query: Query) -> Page:
        catalogue, survey = self._catalogue, self._survey
        is_wanted = self._about(query) if query.name or query.queue == "like" else None
        is_wanted = self._members()[query.queue] if is_wanted is None else is_wanted
        is_wanted[query.shown] = False
        rows, headings = np.flatnonzero(is_wanted), None
        remaining = max(0, len(rows) - PAGE_SIZE)
        suggested, confidence = survey.candidates[rows, 0], survey.probabilities[rows, 0]
        match query.queue:
            case "useful":
                rows = self._most_useful(rows, np.array(query.shown, int))
            case "check":
                rows = rows[np.lexsort((-confidence, suggested, catalogue.counts()[suggested]))]
                headings = [catalogue.classes[n] for n in survey.candidates[rows[:PAGE_SIZE], 0]]
            case "unknown":
                rows, headings = self._in_groups(rows)
            case "suspects":
                rows = self._suspects[is_wanted[self._suspects]]
            case "yours" | "class":
                rows = rows[np.argsort(-catalogue.decided_at[rows], kind="stable")]
            case "predicted":
                rows = rows[np.argsort(-confidence, kind="stable")]
            case "like":
                rows = rows[np.argsort(-survey.likeness.to(self._anchors(query))[rows])]
        return Page(rows[:PAGE_SIZE], headings, remaining)

    def examples(self, name: str) -> np.ndarray:
        """The most typical of a class's labelled samples."""
        likeness = self._survey.likeness
        if len(rows := self._standing_for(name)):
            vectors = likeness.of(rows)
            return rows[np.argsort(-vectors @ vectors.sum(0))[:_EXAMPLES]]
        return np.flatnonzero(self._catalogue.labels == self._number(name))[:_EXAMPLES]

    def regroup(self) -> None:
        """Group the strangest unknown samples, as tightly as a known class holds together."""
        labels, likeness = self._catalogue.labels, self._survey.likeness
        rows = np.flatnonzero(self._members()["unknown"])
        rows = rows[np.argsort(-self._survey.novelty[rows], kind="stable")[:_MOST_TO_GROUP]]
        known = np.flatnonzero((labels >= 0) & likeness.is_known)
        if len(known):
            known = known[at_most_per_class(labels[known], _MOST_TO_MEASURE_A_CLASS, 0)]
            level = likeness_within_classes(likeness.of(known), labels[known])
            self._groups = [rows[group] for group in groups_of(likeness.of(rows), level)]

    def _members(self) -> dict[str, np.ndarray]:
        catalogue, survey = self._catalogue, self._survey
        is_open, is_suspect = catalogue.is_open & survey.is_scored, np.zeros_like(survey.is_scored)
        is_suspect[self._suspects] = True
        return {
            "useful": is_open,
            "check": is_open & (survey.statuses == "check"),
            "unknown": is_open & (survey.statuses == "unknown"),
            "suspects": is_suspect & (catalogue.decided_at == 0) & ~catalogue.is_skipped,
            "yours": catalogue.decided_at > 0,
            "skipped": catalogue.is_skipped.copy(),
        }

    def _about(self, query: Query) -> np.ndarray:
        catalogue, survey, number = self._catalogue, self._survey, self._number(query.name)
        if query.queue == "class":
            return catalogue.labels == number
        if query.queue == "predicted":
            return catalogue.is_open & survey.is_scored & (survey.candidates[:, 0] == number)
        is_wanted = catalogue.is_listed if query.with_labelled else catalogue.is_open
        return is_wanted & survey.likeness.is_known & bool(len(self._anchors(query)))

    def _number(self, name: str | None) -> int:
        classes = self._catalogue.classes
        return classes.index(name) if name in classes else len(classes)

    def _anchors(self, query: Query) -> np.ndarray:
        if query.sample is None:
            return self._standing_for(query.name)
        return np.array([query.sample])[self._survey.likeness.is_known[[query.sample]]]

    def _standing_for(self, name: str | None) -> np.ndarray:
        is_member = self._catalogue.labels == self._number(name)
        rows = np.flatnonzero(is_member & self._survey.likeness.is_known)
        return rows[:: 1 + len(rows) // _MOST_TO_STAND_FOR_A_CLASS]

    def _most_useful(self, rows: np.ndarray, shown: np.ndarray) -> np.ndarray:
        """What is on the page and not yet labelled counts as if it soon would be."""
        survey, counts = self._survey, self._catalogue.counts().astype(np.float32)
        waiting = shown[self._catalogue.is_open[shown]]
        np.add.at(counts, survey.candidates[waiting], survey.probabilities[waiting])
        return rows[
            most_useful(survey.candidates[rows], survey.probabilities[rows], counts, PAGE_SIZE)
        ]

    def _in_groups(self, rows: np.ndarray) -> tuple[np.ndarray, list[str]]:
        groups = [group[np.isin(group, rows)] for group in self._groups]
        strays = rows[~np.isin(rows, np.concatenate([rows[:0], *groups]))]
        strays = strays[np.argsort(-self._survey.novelty[strays], kind="stable")]
        headings = [f"Group {n}" for n, group in enumerate(groups, 1) for _ in group]
        return np.concatenate([*groups, strays]), (headings + [_STRAYS] * PAGE_SIZE)[:PAGE_SIZE]
