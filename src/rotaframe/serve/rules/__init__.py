"""The columns of a prediction. The command, Python, the server and bundles get them from `RULES`.

To add a column, write a rule in a file here, list it below, and give `Asked` any option it needs.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

from rotaframe.serve.request import Request, Scored
from rotaframe.serve.rules.broader import Broader
from rotaframe.serve.rules.candidates import Candidates
from rotaframe.serve.rules.identifiers import Identifiers
from rotaframe.serve.rules.labels import Labels
from rotaframe.serve.rules.nearest import Nearest
from rotaframe.serve.rules.probabilities import Probabilities
from rotaframe.serve.rules.reasons import Reasons
from rotaframe.serve.rules.status import Status


class Rule(Protocol):
    """It is made once for a `Request`, and then says what it cannot promise."""

    def __call__(self, scored: Scored) -> Mapping[str, Sequence[Any]]:
        """A plain Python value for each sample, under each column's name. It may give no column."""


RULES: tuple[Callable[[Request], Rule], ...] = (
    *(Labels, Status, Candidates, Broader, Reasons, Nearest),
    *(Identifiers, Probabilities),
)
"""In the order of their columns."""
