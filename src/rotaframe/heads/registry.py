"""The heads that a table's columns get, beside the rotated frame."""

from collections.abc import Sequence

from rotaframe.heads.categories import CategoryRegression
from rotaframe.heads.head import Block, Head
from rotaframe.heads.trees import Boosting, ExtraTrees, Forest

HEADS: dict[type[Head], str] = {
    Forest: "columns",
    ExtraTrees: "columns",
    Boosting: "columns",
    CategoryRegression: "codes",
}
"""Each with the name of the blocks of features that it reads. By default, all are tried."""

# With fewer rows, the folds cannot tell which head to believe. With more classes, trees are slow.
LEAST_ROWS, MOST_CLASSES = 200, 200


def heads_for(blocks: Sequence[Block]) -> list[Head]:
    """Those that can read one of these blocks."""
    read = {head: [block for block in blocks if block.name == name] for head, name in HEADS.items()}
    return [head(own) for head, own in read.items() if own]
