"""Choosing between two ways to read a cell, such as 1.234 or 01/02/2024."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from rotaframe.data.readers.table import Cells, Table
from rotaframe.errors import InputError

EITHER = "either"
"""The notation of a column that training could read without choosing."""
OTHER_USES = "If the column holds none, name it in --category-columns or --ignore-columns."


class Notations(NamedTuple):
    flag: str
    names: tuple[str, str]
    noun: str
    parse: Callable[[Cells, str], np.ndarray]
    """(N,) floats, with NaN for each cell that this notation cannot read."""

    def read(
        self,
        table: Table,
        trained: Mapping[Cells, str | None],
        given: str | None,
        advice: str = OTHER_USES,
    ) -> list[tuple[np.ndarray, str]]:
        """The values and the notation of each column.

        A cell that only one notation can read is read so, and proves that notation. The others
        follow the flag, else training, else the column's proof, else the table's. They are refused
        where that is lacking or contradicted, so a cell never has two values for one model.
        """
        names = [given] if given else self.names
        parsed = {cells: np.stack([self.parse(cells, name) for name in names]) for cells in trained}
        proofs = {}
        for cells, values in parsed.items():
            is_read = ~np.isnan(values)
            for row in np.flatnonzero(~is_read.any(0) & ~cells.gaps)[:1]:
                raise InputError(
                    f"{table.quote(cells, row)}, where {self.noun} is needed. {advice}"
                )
            proves = (is_read & ~is_read[::-1]).any(1)
            proofs[cells] = {name for name, each in zip(names, proves, strict=True) if each}
        chosen = {}
        for cells, saved in trained.items():
            known = {given or saved}.intersection(names) or proofs[cells]
            known = known or set().union(*proofs.values())
            chosen[cells] = str(min(known)) if len(known) == 1 else EITHER
        is_contradicted = any(proofs[cells] - {chosen[cells]} for cells in trained)
        columns = []
        for cells, values in parsed.items():
            if is_contradicted or chosen[cells] == EITHER:
                for row in np.flatnonzero(np.abs(values[0] - values[-1]) > 0)[:1]:
                    flags = " or ".join(f"{self.flag} {name}" for name in self.names)
                    raise InputError(
                        f"{table.quote(cells, row)}, which is ambiguous. Give {flags}."
                    )
            first, second = values[[0, -1] if chosen[cells] == names[0] else [-1, 0]]
            columns.append((np.where(np.isnan(first), second, first), chosen[cells]))
        return columns
