"""What a column of training data holds, and whether it is an input at all."""

import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rotaframe.data.kinds.column import Form
from rotaframe.data.readers.dates import is_date
from rotaframe.data.readers.numbers import is_number
from rotaframe.data.readers.table import GAP_WORDS, Cells
from rotaframe.data.spelling import as_truth

TEXT_NAMES = (
    *("text", "sentence", "review", "message", "tweet", "comment", "question", "query"),
    *("utterance", "document", "abstract", "body", "content", "description", "title"),
)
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
# Each character of Chinese, Japanese or Thai counts as a word, as they are written without spaces.
_WORD = re.compile(r"[\u0e00-\u0e7f\u3040-\u30ff\u4e00-\u9fff]|\S*[^\W\d]\S*?(?=\s|$)")
_WORDS_IN_PROSE = 4
_MOST_WORDY_CATEGORIES = 200


class LeftOut(NamedTuple):
    reason: str


def is_named_as_identifier(cells: Cells) -> bool:
    return bool(_IDENTIFIER.fullmatch(cells.key) or _CAMEL_CASE_ID.fullmatch(cells.name))


def is_identifier(cells: Cells) -> bool:
    """Whether the column names each row, or the patient, customer or the like that it is of."""
    if cells.is_nested or not cells.sample:
        return False
    is_varied = len(cells.distinct) >= min(len(cells.values), LEAST_ROWS_TO_JUDGE)
    if is_named_as_identifier(cells) or not cells.key:
        return is_varied or len(cells.distinct) > 2 or not all(map(as_truth, cells.sample))
    if cells.plain_numbers is not None:
        is_owner = _OWNER.fullmatch(cells.key) and all(map(str.isdecimal, cells.sample))
        return bool(is_owner and len(cells.distinct) > 2) or _counts_rows(cells)
    if guess_form(cells) != Form("category"):
        return False
    are_codes = is_varied and all(map(_CODE.fullmatch, cells.sample))
    return bool(_OWNER.fullmatch(cells.key)) or are_codes or _is_nearly_unique(cells)


def guess_form(cells: Cells) -> Form | LeftOut:
    """What the cells hold, whatever use they are."""
    if cells.is_nested:
        width = vector_width(cells)
        return Form("vector", width) if width else LeftOut("holds lists or records")
    if cells.gaps.all():
        return LeftOut("empty")
    if cells.plain_numbers is not None:
        return Form("number")
    if not pa.types.is_dictionary(cells.values.type):
        if all(map(is_number, cells.sample)):
            return Form("number")
        if 2 * sum(map(is_date, cells.sample)) > len(cells.sample):
            return Form("date")
        if _are_mostly_numbers(cells.sample):
            return Form("number")
        if width := vector_width(cells):
            return Form("vector", width)
        if is_prose(cells):
            return Form("text")
    return category_form(cells)


def category_form(cells: Cells) -> Form:
    names = [name for name in cells.distinct if name.lower() not in GAP_WORDS]
    # Letters alone must be a pair, or they are codes: F and N do not both mean "no".
    spellings = {name.lower() for name in names if len(name) == 1 and not name.isdigit()}
    is_truth = spellings in (set(), {"t", "f"}, {"y", "n"}) and all(map(as_truth, names))
    return Form("category", is_truth=is_truth)


def why_useless(cells: Cells, form: Form) -> str | None:
    """Why a model could learn nothing from the column, or only the order of the rows."""
    is_few = 3 * len(cells.distinct) <= min(len(cells.values), 3 * LEAST_ROWS_TO_JUDGE)
    if is_named_as_identifier(cells) and not is_few:
        return "an identifier"
    if form.kind == "category" and len(cells.distinct) == 1:
        return "has only one value"
    if form.kind == "category" and _is_nearly_unique(cells):
        return "an identifier: nearly every value is different"
    return "a row number" if form.kind == "number" and _counts_rows(cells) else None


def could_be_text(cells: Cells) -> bool:
    """Of a table's only input: titles and names could, but not codes such as `img_017`."""
    codes = [cell for cell in cells.sample if re.fullmatch(r"\S*[\d/\\_.]\S+", cell)]
    return _is_nearly_unique(cells) and 2 * len(codes) < len(cells.sample)


def _is_nearly_unique(cells: Cells) -> bool:
    filled = (~cells.gaps).sum()
    return filled >= LEAST_ROWS_TO_JUDGE and len(cells.distinct) > 0.9 * filled


def vector_width(cells: Cells) -> int | None:
    """The length of the lists of floats that the column holds, if they all have the same."""
    if cells.float_lists is None:
        return None
    widths = pc.unique(pc.list_value_length(cells.float_lists)).to_pylist()
    return widths[0] if len(widths) == 1 else None


def _are_mostly_numbers(sample: list[str]) -> bool:
    """The others will be named as mistakes. Doors of 2, 3 or `more` are categories, though."""
    measured = [cell for cell in sample if is_number(cell) or _MEASUREMENT.fullmatch(cell)]
    has_fractions = any(re.search(r"[.,]\d|inf", cell, re.IGNORECASE) for cell in measured)
    share = len(measured) / len(sample)
    if has_fractions and share > 0.5:
        return True
    return share > 0.9 and len(set(measured)) > LEAST_ROWS_TO_JUDGE


def is_prose(cells: Cells) -> bool:
    if cells.key == "text":
        return True
    words = np.mean([len(_WORD.findall(cell[:200])) for cell in cells.sample])
    if words < (1.5 if cells.key in TEXT_NAMES else _WORDS_IN_PROSE):
        return False
    # Names of people and places are wordy, but do not tell their class.
    if cells.key.endswith("name") and len(max(cells.sample, key=len)) < 100:
        return False
    return len(cells.distinct) > min((~cells.gaps).sum() / 4, _MOST_WORDY_CATEGORIES)


def _counts_rows(cells: Cells) -> bool:
    """Whether the cells are each whole number of a range once, in any order."""
    if (numbers := cells.plain_numbers) is None or len(numbers) < LEAST_ROWS_TO_JUDGE:
        return False
    is_a_range = float(numbers[0]).is_integer() and numbers.max() - numbers.min() + 1 == len(
        numbers
    )
    return bool(is_a_range and (np.diff(np.sort(numbers)) == 1).all())
