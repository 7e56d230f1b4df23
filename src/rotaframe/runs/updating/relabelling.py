"""A run's samples under new labels: some corrected, some added, and perhaps other classes."""

from collections.abc import Sequence
from dataclasses import replace
from difflib import get_close_matches

import numpy as np

from rotaframe.console import warn
from rotaframe.data.limits import MAX_CLASSES
from rotaframe.data.named import NamedSamples, are_rows, concatenate
from rotaframe.data.samples import Samples
from rotaframe.data.spelling import respelt
from rotaframe.errors import InputError, counted, some
from rotaframe.runs.stored.manifest import Manifest
from rotaframe.runs.updating.loading import LoadedRun, labelled
from rotaframe.runs.updating.pairing import codes_of, is_unique, joint_codes, pair, shared_ids

_SIMILARITY_OF_A_TYPO = 0.88
_NEW_CLASSES_TO_CHECK = 50


def relabel(run: LoadedRun, given: Samples, labels: Sequence[str]) -> tuple[NamedSamples, Manifest]:
    """The run's samples and then the new ones, with their manifest.

    A label goes to the run's sample and its copies. Any other sample is added, once.
    """
    names = np.array(respelt(labels, run.samples.classes), object)
    new = Manifest.of(given, "train").as_stored()
    new = replace(new, labels=names, groups=np.full(len(new), -1), is_added=np.ones(len(new), bool))
    known = Manifest.concatenate([run.manifest, run.test_manifest])
    codes, known_codes = _identify(new, known, may_be_equal=are_rows(given))

    distinct, first, copy_of = np.unique(codes, return_index=True, return_inverse=True)
    for row in np.flatnonzero(names != names[first[copy_of]])[:1]:
        both = [first[copy_of[row]], row]
        raise InputError(
            f"Two labels are given to {' and its copy '.join(dict.fromkeys(new.names[both]))}: "
            f"{' and '.join(names[both])}."
        )
    own, tested = np.split(known_codes, [len(run.manifest)])
    corrected, is_given = run.manifest.labels.copy(), np.isin(own, distinct)
    corrected[is_given] = names[first[np.searchsorted(distinct, own[is_given])]]
    rows = np.sort(first[~np.isin(distinct, own)])
    if (is_tested := np.isin(codes[rows], tested)).any():
        warn(
            f"Left out {counted(is_tested.sum(), 'sample')} of the run's test data, which is never "
            f"trained on: {some(new.names[rows[is_tested]], 3)}."
        )
    rows = rows[~is_tested]
    _warn_of_reused_ids(new.take(rows), run.manifest)

    manifest = Manifest.concatenate([replace(run.manifest, labels=corrected), new.take(rows)])
    samples = concatenate([run.samples, given.take(rows)]) if len(rows) else run.samples
    return labelled(samples, manifest, _kept_classes(run, set(manifest.labels))), manifest


def _identify(new: Manifest, known: Manifest, may_be_equal: bool) -> tuple[np.ndarray, np.ndarray]:
    """Numbers for the samples of both, which only the same sample shares.

    That is one with the same content and ids. But different things `may_be_equal` in a table's
    cells, so there each line is a sample, and stands for at most one of the run's.
    """
    keys = [(new.contents, known.contents), *shared_ids(new.ids, known.ids)]
    codes, known_codes = joint_codes(keys)
    if not may_be_equal:
        return codes, known_codes
    lines = codes_of([codes, new.names])
    first = np.unique(lines, return_index=True)[1]
    code, names, labels = (codes[first], known_codes), new.names[first], new.labels[first]
    # Of several equal rows, none is the one to correct, unless the labels list them all.
    counts = [np.bincount(each, minlength=len(new) + len(known)) for each in code]
    is_listed = (counts[0][code[0]] >= counts[1][code[0]], np.ones(len(known), bool))
    rows = pair([code, (names, known.names)], [code, (labels, known.labels)], [code, is_listed])
    if len(doubtful := np.flatnonzero((rows < 0) & ~is_listed[0])):
        warn(
            f"{len(doubtful):,} rows each equal several of the run's, so they are taken for new "
            "samples. To correct one, give its id or name it: "
            f"{known.names[known_codes == code[0][doubtful[0]]][0]}."
        )
    return np.where(rows < 0, len(known) + lines[first], rows)[lines], np.arange(len(known))


def _warn_of_reused_ids(added: Manifest, own: Manifest) -> None:
    for ids, known in shared_ids(added.ids, own.ids):
        codes, known_codes = joint_codes([(ids, known)])
        if is_unique(known[known != ""]).all() and any(reused := ids[np.isin(codes, known_codes)]):
            warn(
                f"{len(reused):,} rows have the run's ids but other values, so they are taken for "
                f"new samples: {some(reused, 3)}. To correct a label, give only its id. To change "
                "a row's values, edit the run's data."
            )


def _kept_classes(run: LoadedRun, used: set[str]) -> tuple[str, ...]:
    """The model's classes, less those that have lost all their samples."""
    old = run.model.classes
    kept = [name for name, n in zip(old.names, old.counts, strict=True) if name in used or not n]
    new = sorted(used.difference(kept))
    if len(used) < 2:
        raise InputError(
            f"These labels leave only one class, {some(used)}; at least two are needed."
        )
    if len(kept) + len(new) > MAX_CLASSES:
        raise InputError(f"These labels make more classes than the limit of {MAX_CLASSES:,}.")
    folded = {name.casefold(): name for name in kept}
    for name in new[:_NEW_CLASSES_TO_CHECK]:
        for near in get_close_matches(name.casefold(), folded, 1, _SIMILARITY_OF_A_TYPO):
            warn(f"{name!r} is taken for a new class. Did you mean {folded[near]!r}?")
    return tuple(kept)
