"""What a data set holds, and what looks wrong in it."""

from collections import Counter
from typing import Any

import numpy as np

from rotaframe.data.class_sizes import shot_groups
from rotaframe.data.kinds.column import Column
from rotaframe.data.readers.cifar import make_long_tailed
from rotaframe.data.readers.sources import Source, read_source
from rotaframe.data.reading import Reading
from rotaframe.data.samples import Samples
from rotaframe.data.screening import find_duplicates, screen
from rotaframe.data.spelling import alike_names
from rotaframe.data.taxonomy import inner_folders


def inspect_data(data: Source, reading: Reading) -> dict[str, Any]:
    """Findings that can be written as JSON. Counts are of the readable samples."""
    splits = read_source(data, reading)
    if reading.imbalance and "train" in splits:
        splits["train"] = make_long_tailed(splits["train"], reading.imbalance)
    unreadable: dict[str, str] = {}
    order = [name for name in ("train", "val", "test") if name in splits]
    for name in order:
        splits[name], faults = screen(splits[name])
        unreadable |= {str(fault.args[0]): fault.cause for fault in faults}
    counts = {name: _counts_by_size(splits[name]) for name in order}
    main = counts[order[0]]
    sizes = np.array([count for count in main.values() if count], dtype=int)
    names = sorted({name for split in counts.values() for name in split})
    sides = Counter(
        g for s in splits.values() if s.groups is not None for g in set(s.groups.tolist())
    )
    return {
        "samples": sum(map(len, splits.values())),
        "counts": counts,
        "label_column": splits[order[0]].label_column,
        "columns": {name: _describe(each) for name, each in splits[order[0]].columns.items()},
        "left_out": dict(splits[order[0]].left_out),
        "imbalance": float(sizes.max() / sizes.min()) if len(sizes) else 0.0,
        "groups": {name: int(members.sum()) for name, members in shot_groups(sizes).items()},
        "inner_folders": [] if reading.nested_folders else inner_folders(splits[order[0]]),
        "unreadable": unreadable,
        "duplicates": find_duplicates(splits),
        "similar_names": alike_names(names),
        "missing_from_training": [name for name in names if not main.get(name)],
        "groups_across_splits": sorted(group for group, count in sides.items() if count > 1),
    }


def _describe(column: Column) -> dict[str, Any]:
    found: dict[str, Any] = {"kind": column.kind}
    if column.kind in ("number", "date"):
        found["missing"] = int(np.isnan(column.values).sum())
    if column.kind in ("category", "text"):
        found["missing"] = int((column.values == "").sum())
        found["distinct"] = len(set(column.values) - {""})
    return found


def _counts_by_size(samples: Samples) -> dict[str, int]:
    return dict(
        Counter(dict(zip(samples.classes, samples.counts.tolist(), strict=True))).most_common()
    )
