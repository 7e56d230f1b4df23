import pytest
from matplotlib.figure import Figure

from rotaframe.studies.lab import Lab, Plan


@pytest.fixture
def lab(tmp_path):
    (tmp_path / "trials").mkdir()
    return Lab(tmp_path)


@pytest.fixture
def blank_plots(monkeypatch):
    """Rendering a plot takes longer than a tiny study does."""
    monkeypatch.setattr(Figure, "savefig", lambda _, path, **__: path.touch())


@pytest.fixture
def shrink(monkeypatch):
    """Replaces sizes in every study's plan. A dictionary of flags is updated."""
    whole, changes = Lab.plan, {}

    def plan(lab, **sizes):
        sizes = vars(whole(lab, **sizes))
        for name in sizes.keys() & changes:
            sizes[name] = sizes[name] | changes[name] if name == "flags" else changes[name]
        return Plan(**sizes)

    monkeypatch.setattr(Lab, "plan", plan)
    return changes.update
