"""A column's role follows from its values, and its name only breaks ties."""

import numpy as np
import pandas as pd
import pytest

from rotaframe import InputError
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


def kinds(frame, **options):
    samples = read_source(pd.DataFrame(frame), Reading(**options))["train"]
    return {name: column.kind for name, column in samples.columns.items()}


def test_an_id_is_an_input_if_it_has_few_values_or_says_something_of_the_label():
    generator = np.random.default_rng(0)
    shop, lesion = generator.integers(300, size=(2, 3000))
    label = generator.random(3000) < np.where(shop % 2, 0.9, 0.1)
    frame = {
        "has_id": generator.integers(2, size=3000),
        "product_id": generator.choice(list("ABC"), 3000),
        "pipe_id": generator.random(3000),
        "shop_id": shop,
        "patient_id": shop,
        "lesion_id": 2 * lesion + label,
        "till_id": lesion,
        "label": label,
    }
    expected = {"product id": "category", "pipe id": "number", "shop id": "category"}
    assert kinds(frame) == {"has id": "number"} | expected


def test_short_lines_are_texts_if_their_words_tell_the_label():
    generator = np.random.default_rng(0)
    label = generator.integers(3, size=90)
    words = np.array(["BAKERY", "TAXI", "DENTIST"])
    payee, other = (
        [f"{word} X{n} {n}" for n, word in enumerate(words[each])]
        for each in (label, generator.permutation(label))
    )
    frame = {"payee": payee, "clerk": other, "amount": generator.random(90), "label": label}
    assert kinds(frame, keep_columns="amount") == {"payee": "text", "amount": "number"}


def test_beside_a_text_only_the_columns_that_help_are_needed():
    generator = np.random.default_rng(0)
    label = np.arange(90) // 30
    frame = {
        "subject": [f"order {n % 40} late" for n in range(90)],
        "body": [f"we wrote {n} times about topic{each}" for n, each in enumerate(label)],
        "price": label + generator.normal(size=90),
        "seconds": generator.random(90),
        "desk": generator.choice(["left", "right"], 90),
        "created_at": pd.date_range("2024-01-01", periods=90),
        "label": label,
    }
    assert kinds(frame) == {"subject": "text", "body": "text", "price": "number"}


@pytest.mark.parametrize("rival", ["is_fraud", "Outcome", "chargeback"])
def test_two_likely_label_columns_need_a_choice(rival):
    frame = {"category": list("abc") * 8, "amount": np.arange(24) / 7, rival: [0, 0, 0, 1] * 6}
    with pytest.raises(InputError, match=f"'category' or in '{rival[:2].lower()}.*--label-column"):
        kinds(frame)
    assert list(kinds(frame, label_column=rival)) == ["category", "amount"]


def test_the_arms_of_a_trial_are_a_feature_and_not_groups():
    frame = visits().assign(group=["treated", "control", "control"] * 20)
    assert kinds(frame)["group"] == "category"
    assert "group" not in kinds(frame.assign(group=list("abcdef") * 10))
