"""The flags of `train` and `compare`, in the groups that `--help` shows."""

from typing import Annotated, Any

from cyclopts import Group, Parameter
from pydantic import create_model

from rotaframe.data.reading import Reading
from rotaframe.options import Options
from rotaframe.runs.settings import Settings

COMMON = Group.create_ordered("Options")
_NAMES = {
    COMMON: "label_column preset backbone method time_limit seed",
    Group.create_ordered("Scoring"): "group_column folds split_seed val_fraction picked_samples",
    Group.create_ordered("Classes"): "class_names taxonomy",
    Group.create_ordered("Features"): "image_size mirror all_images features text_prompt refit",
    Group.create_ordered("Reading the data"): " ".join(Reading.model_fields),
    Group.create_ordered("The machine"): "device precision workers cache",
    Group.create_ordered("Tuning, and training from scratch"): " ".join(Settings.model_fields),
}
"""A flag goes in the first group that names it."""


def settings_without(*unwanted: str) -> Any:
    """A model of the other settings, for a command's parameter."""
    fields: dict[str, Any] = {}
    for group, names in _NAMES.items():
        for name in (name for name in names.split() if name not in unwanted):
            field = Settings.model_fields[name]
            fields.setdefault(name, (Annotated[field.annotation, Parameter(group=group)], field))
    return create_model("Settings", __base__=Options, **fields)
