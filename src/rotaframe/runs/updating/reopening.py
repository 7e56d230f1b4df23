"""Earlier names, until review/ has switched."""

from functools import cached_property
from typing import Any

from rotaframe.runs.updating.gathered import identities
from rotaframe.runs.updating.loading import LoadedRun, load_run


class Reopened(LoadedRun):
    @cached_property
    def identities(self) -> list[bytes]:
        return identities(self.samples)

    @cached_property
    def test_identities(self) -> set[bytes]:
        return set() if self.test is None else set(identities(self.test))


def reopen(*arguments: Any) -> Reopened:
    return Reopened(**vars(load_run(*arguments)))
