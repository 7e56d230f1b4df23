"""What a row is known by: its table's identifier columns, and a hash that `update` looks for."""

from dataclasses import dataclass
from typing import Any

from rotaframe.data.identity import ROW_HASH, row_hashes
from rotaframe.data.samples import Samples
from rotaframe.serve.prediction import Prediction
from rotaframe.serve.request import Request, Scored


@dataclass(frozen=True)
class Identifiers:
    request: Request

    def __call__(self, scored: Scored) -> dict[str, list[Any]]:
        kinds = {form.kind for form in scored.samples.schema.values()}
        hashes = {} if kinds & {"image", "vector"} else {ROW_HASH: row_hashes(scored.samples)}
        return hashes | identifier_columns(scored.samples)


def identifier_columns(samples: Samples) -> dict[str, list[Any]]:
    """Under their own headings, with `input_` before one that a prediction uses itself."""
    columns = {samples.headings.get(key) or key: c for key, c in samples.identifiers.items()}
    return {
        f"input_{name}" if name in Prediction.__annotations__ else name: cells.tolist()
        for name, cells in columns.items()
    }
