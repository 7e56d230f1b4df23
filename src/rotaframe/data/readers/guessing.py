"""What a column of training data holds, and whether it is an input at all."""

import re
from typing import NamedTuple

import numpy as np

from rotaframe.data.kinds.column import Form
from rotaframe.data.readers.relevance import determines, tells, words_in
from rotaframe.data.readers.table import GAP_WORDS, Cells
from rotaframe.data.readers.values import SERIAL_DATE, is_date, is_number
from rotaframe.data.spelling import as_truth

TEXT_NAMES = (
    *("text", "sentence", "review", "message", "tweet", "comment", "question", "query"),
    *("utterance", "document", "abstract", "body", "content", "description", "title"),
)
WORDY_NAMES = (*TEXT_NAMES, "subject", "headline", "summary")
LEAST_ROWS_TO_JUDGE = 10
"""In fewer rows, a column's values can be all different, or follow the label, by chance."""

_IDENTIFIER = re.compile(
    r"(level|unnamed:) \d+(\.\d+)?|\.\.\.\d+|#|idx|index( level \d+)?"
    r"|row ?(n[or]\.?|num(ber)?|names)|(.*[ .-])?(id|uid|uuid|guid)|id[ .-].*"
)
_CAMEL_CASE_ID = re.compile(r".*[a-z](Id|ID)")
_OWNER = re.compile(
    r"(patient|subject|participant|person|customer|client|user|account|case|animal|specimen|sample"
    r"|record|serial|session|device|speaker|author|order|ticket)( ?(no\.?|nr|num(ber)?|code|name))?"
)
_CODE = re.compile(r"[\w#/.-]*\d[\w/.-]*")
_MEASUREMENT = re.compile(
    r"[<>≤≥~]? ?[-+]?\d+([.,]\d+)?( [^\W\d]{1,5}| ?°[CF]?)?|[-+]?inf(inity)?", re.I
)
_WORDS_IN_A_LINE, _WORDS_IN_PROSE = 1.5, 4
_MOST_WORDY_CATEGORIES = 200


class LeftOut(NamedTuple):
    reason: str


def is_named_as_identifier(cells: Cells) -> bool:
    return bool(_IDENTIFIER.fullmatch(cells.key) or _CAMEL_CASE_ID.fullmatch(cells.name))


def is_identifier(cells: Cells) -> bool:
    """Whether the column names each row, or the patient, customer or the like that it is of."""
    if cells.is_nested or cells.gaps.all():
        return False
    if is_named_as_identifier(cells) or not cells.key:
        is_flag = len(cells.values) >= LEAST_ROWS_TO_JUDGE and all(map(as_truth, cells.sample))
        return not (is_flag or _has_fractions(cells))
    is_owner = _OWNER.fullmatch(cells.key) is not None
    if cells.plain_numbers is not None:
        return (is_owner and not _has_fractions(cells)) or _counts_rows(cells)
    is_varied = len(cells.distinct) >= min(len(cells.values), LEAST_ROWS_TO_JUDGE)
    are_codes = is_varied and all(map(_CODE.fullmatch, cells.sample))
    return (is_owner or are_codes or _is_nearly_unique(cells)) and guess_form(cells) == Form(
        "category"
    )


def guess_form(cells: Cells) -> Form | LeftOut:
    """What the cells hold, whatever use they are."""
    if cells.vectors is not None and cells.vectors.dtype.kind == "f":
        return Form("vector", cells.vectors.shape[1])
    if cells.is_nested:
        return LeftOut("holds lists or records")
    if cells.gaps.all():
        return LeftOut("empty")
    if cells.is_category:
        return category_form(cells)
    if cells.plain_numbers is not None:
        return Form("number")
    written = [cell for cell in cells.sample if not SERIAL_DATE.fullmatch(cell)]
    if 2 * sum(map(is_date, written)) > len(written):
        return Form("date")
    if _are_mostly_numbers(cells.sample):
        return Form("number")
    return Form("text") if is_prose(cells) else category_form(cells)


def category_form(cells: Cells) -> Form:
    names = [name for name in cells.distinct if name.lower() not in GAP_WORDS]
    # Letters alone must be a pair, or they are codes: F and N do not both mean "no".
    spellings = {name.lower() for name in names if len(name) == 1 and not name.isdigit()}
    is_truth = spellings in (set(), {"t", "f"}, {"y", "n"}) and all(map(as_truth, names))
    return Form("category", is_truth=is_truth)


def as_input(cells: Cells, form: Form, labels: Cells, *, is_alone: bool) -> Form | LeftOut:
    """How a model is to take the column, or why it would only learn the rows by heart."""
    if form.kind == "vector":
        return form
    if form.kind == "category" and len(cells.distinct) == 1:
        return LeftOut("has only one value")
    if is_named_as_identifier(cells) and not _has_fractions(cells):
        is_owner, count = _OWNER.match(cells.key), len(cells.distinct)
        is_few = count <= min(len(cells.values) / 3, 3 if is_owner else LEAST_ROWS_TO_JUDGE)
        # A shop's or a manager's id says something of the label. A lesion's has just one.
        if is_few or (not (is_owner or determines(cells, labels)) and tells(cells.codes, labels)):
            return form if count <= 2 else category_form(cells)
        return LeftOut("an identifier")
    if form.kind == "category" and _are_short_texts(cells, labels, is_alone):
        return Form("text")
    if form.kind == "category" and _is_nearly_unique(cells):
        return LeftOut("an identifier: nearly every value is different")
    if form.kind == "number" and _counts_rows(cells):
        return LeftOut("a row number")
    are_owners = _OWNER.fullmatch(cells.key) and all(map(_CODE.fullmatch, cells.sample[:9]))
    is_varied = (
        are_owners and not _has_fractions(cells) and len(cells.distinct) > LEAST_ROWS_TO_JUDGE
    )
    return LeftOut("an identifier") if is_varied and determines(cells, labels) else form


def is_prose(cells: Cells) -> bool:
    if cells.key == "text":
        return True
    if _mean_words(cells) < (_WORDS_IN_A_LINE if cells.key in WORDY_NAMES else _WORDS_IN_PROSE):
        return False
    # Names of people and places are wordy, but seldom tell their class.
    if cells.key.endswith("name") and len(max(cells.sample, key=len)) < 100:
        return False
    return len(cells.distinct) > min((~cells.gaps).sum() / 4, _MOST_WORDY_CATEGORIES)


def _are_short_texts(cells: Cells, labels: Cells, is_alone: bool) -> bool:
    """Such as payees or titles. As a table's only input, anything but codes such as `img_017`."""
    codes = [cell for cell in cells.sample if re.fullmatch(r"\S*[\d/\\_.]\S+", cell)]
    if is_alone and _is_nearly_unique(cells) and 2 * len(codes) < len(cells.sample):
        return True
    is_varied = 2 * len(cells.distinct) > (~cells.gaps).sum() >= LEAST_ROWS_TO_JUDGE
    is_wordy = is_varied and _mean_words(cells) >= _WORDS_IN_A_LINE
    return bool(is_wordy and tells(cells.map(str), labels, by_words=True))


def _mean_words(cells: Cells) -> float:
    return float(np.mean([len(words_in(cell)) for cell in cells.sample]))


def _is_nearly_unique(cells: Cells) -> bool:
    filled = (~cells.gaps).sum()
    return filled >= LEAST_ROWS_TO_JUDGE and len(cells.distinct) > 0.9 * filled


def _has_fractions(cells: Cells) -> bool:
    return cells.plain_numbers is not None and bool((cells.plain_numbers % 1 > 0).any())


def _are_mostly_numbers(sample: list[str]) -> bool:
    """The others will be named as mistakes. Doors of 2, 3 or `more` are categories, though."""
    if all(map(is_number, sample)):
        return True
    measured = [cell for cell in sample if is_number(cell) or _MEASUREMENT.fullmatch(cell)]
    share = len(measured) / len(sample)
    if share > 0.5 and any(re.search(r"[.,]\d|inf", cell, re.IGNORECASE) for cell in measured):
        return True
    return share > 0.9 and len(set(measured)) > LEAST_ROWS_TO_JUDGE


def _counts_rows(cells: Cells) -> bool:
    """Whether the cells are a range of whole numbers, in any order, or a share of one.

    A share, such as a split leaves, must be too large for measurements never to have repeated.
    """
    if (numbers := cells.plain_numbers) is None or len(numbers) < LEAST_ROWS_TO_JUDGE:
        return False
    count, span = len(numbers), np.ptp(numbers) + 1
    repeats_by_chance = count**2 / (2 * span)
    is_dense = count == span or (10 * count > span and repeats_by_chance > 10)
    return bool(is_dense and not _has_fractions(cells) and np.diff(np.sort(numbers)).min() == 1)
