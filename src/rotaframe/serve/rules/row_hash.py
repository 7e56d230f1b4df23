"""`row_hash`: by which `update` finds a corrected row again, however its table was sorted."""

from dataclasses import dataclass

from rotaframe.data.identity import ROW_HASH, row_hashes
from rotaframe.serve.request import Request, Scored


@dataclass(frozen=True)
class RowHash:
    request: Request

    def __call__(self, scored: Scored) -> dict[str, list[str]]:
        kinds = {form.kind for form in scored.samples.schema.values()}
        return {} if kinds & {"image", "vector"} else {ROW_HASH: row_hashes(scored.samples)}
