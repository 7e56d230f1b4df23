"""Reasons name what the model really went by."""

import numpy as np
import pandas as pd
import pytest
from texts import TOPICS, tickets

from rotaframe import InputError, load, train
from rotaframe.data.readers.sources import read_source
from rotaframe.data.reading import Reading
from rotaframe.methods.frozen import FrozenFeatures
from rotaframe.methods.registry import find_method
from rotaframe.runs.fitting.importance import rank_columns

pytestmark = pytest.mark.usefixtures("no_report")


def machines(count, seed):
    """One fails if it is hot, or else if its oil is old. The other columns are noise."""
    generator = np.random.default_rng(seed)
    frame = pd.DataFrame(generator.normal(size=(count, 4)).round(2), columns=["heat", *"abc"])
    frame["oil"] = generator.choice(["new", "old"], count, p=[0.85, 0.15])
    return frame.assign(label=np.where((frame.heat > 1) | (frame.oil == "old"), "fails", "runs"))


def probability_of(run, inputs, labels):
    columns = list(map(run.classes.index, labels))
    return run.predict_proba(inputs, prior="uniform")[np.arange(len(columns)), columns]


def test_the_named_column_matters_far_more_than_any_other(tmp_path):
    run, new = train(machines(300, 0), tmp_path, quiet=True), machines(300, 1)
    new = new[(new.heat > 1.3) != (new.oil == "old")].query("heat > 1.3 or heat < 0.7")
    found = run.predict(new, explain=True)
    expected = [f"heat = {row.heat:g}" if row.heat > 1 else "oil = old" for row in new.itertuples()]
    assert np.mean([each.because[0] for each in found] == np.array(expected)) > 0.95
    labels, donors = [each.label for each in found], machines(len(new), 2).set_index(new.index)
    is_named = np.array([[e.because[0].startswith(f"{c} =") for c in new] for e in found])
    before = probability_of(run, new, labels)
    named, others = (
        np.mean(before - probability_of(run, new.mask(mask, donors), labels))
        for mask in (is_named, ~is_named)
    )
    assert named > 0.5 > 10 * others


def test_columns_are_ranked_by_what_they_add_on_held_out_rows():
    (samples,) = (splits := read_source(machines(300, 0), Reading())).values()
    fit = FrozenFeatures.of_table(samples, 0).fit(find_method("rbl"))
    (first, large), (second, _), (_, small), *_ = rank_columns(fit, splits).items()
    assert ({first, second}, large > 0.15, small < 0.03) == ({"heat", "oil"}, True, True)


def test_the_named_words_matter_far_more_than_as_many_others(tiny_bert, tmp_path):
    run = train(tickets(), tmp_path, backbone=tiny_bert, precision="fp32", quiet=True)
    found = run.predict(texts := tickets((6, 6, 6), seed=1)[0], explain=True)
    labels, named, others = [each.label for each in found], [], []
    for text, each in zip(texts, found, strict=True):
        rest = [word for word in dict.fromkeys(text.split()) if word not in each.because]
        for edited, gone in ((named, each.because), (others, rest[: len(each.because)])):
            edited.append(" ".join(word for word in text.split() if word not in gone))
    before = probability_of(run, texts, labels)
    falls = [np.mean(before - probability_of(run, each, labels)) for each in (named, others)]
    assert falls[0] > max(0.2, 4 * falls[1])
    assert np.mean([each.because[0] in TOPICS[each.label] for each in found]) > 0.8


def test_a_training_image_is_its_own_nearest_sample(photos, tiny_dino, tmp_path):
    run = train(photos, tmp_path, backbone=tiny_dino, precision="fp32", quiet=True)
    (found,) = load(run.folder).predict(path := photos / "train/cat/2.png", explain=True)
    assert (found.nearest[0], len(found.nearest), found.because) == (f"{path} (cat)", 3, None)
    with pytest.raises(InputError, match="only from a run folder"):
        load(run.folder / "model").predict(path, explain=True)


def test_a_column_that_is_only_learnt_by_heart_adds_nothing():
    frame = machines(300, 0)
    frame["label"] = np.random.default_rng(1).permutation(frame.label)
    (samples,) = (splits := read_source(frame, Reading())).values()
    fit = FrozenFeatures.of_table(samples, 0).fit(find_method("forest"))
    on_seen_rows = rank_columns(fit, splits | {"test": samples})
    assert sum(rank_columns(fit, splits).values()) < sum(on_seen_rows.values()) / 3
