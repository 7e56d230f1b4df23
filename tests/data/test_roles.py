"""A column's role follows from its values, and its name only breaks ties."""

import numpy as np
import pandas as pd

from rotaframe.data.readers.sources import read_source
from rotaframe.data.readers.unlabelled import read_unlabelled
from rotaframe.data.reading import Reading


def visits(count=60):
    rows = np.arange(count)
    return pd.DataFrame(
        {
            "id": [f"{row:04}" for row in rows],
            "patient_id": rows // 4,
            "cage": [f"C{row // 3}" for row in rows],
            "has_id": rows % 2,
            "age": rows % 17 + 0.5,
            "ward": np.array(["north", "south", "east"])[rows % 3],
            "label": np.array(["ill", "well"])[rows % 2],
        }
    )


def test_the_cells_that_name_rows_and_their_owners_are_kept_as_written(tmp_path):
    frame = visits()
    frame.loc[1, "label"] = None
    frame.to_csv(tmp_path / "visits.csv", index=False)
    for source in (frame, tmp_path / "visits.csv"):
        samples = read_source(source, Reading())["train"]
        assert list(samples.identifiers) == ["id", "patient id", "cage"]
        assert samples.identifiers["id"][:2].tolist() == ["0000", "0002"]
    (new,) = read_unlabelled(frame.tail(1), Reading(), samples.schema, 8)
    named = {name: cells.tolist() for name, cells in new.identifiers.items()}
    assert named == {"id": ["0059"], "patient id": ["14"]}
