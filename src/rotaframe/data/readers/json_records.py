"""The records in JSON of any usual shape."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rotaframe.console import warn
from rotaframe.data.kinds.decode import names_an_image
from rotaframe.data.matching import column_key
from rotaframe.data.readers.folders import SPLIT_NAMES
from rotaframe.data.readers.labels import LABEL_NAMES
from rotaframe.errors import InputError, some

Records = list[dict[str, Any]]

_BY_A_MODEL = re.compile("predict|suggest|draft")


def records_in(path: Path, content: Any) -> Records:
    """Of a list of records or of pairs, or of an object that holds samples in one of these ways:

    COCO's lists; a list for each split or each class; a label or a record for each image; columns,
    as pandas writes them; or one list of records or pairs among other things. Any other object is
    one record.
    """
    if not isinstance(content, dict):
        return _listed(path, content)
    values = list(content.values())
    if _are_records(content.get("images")) and content.keys() & {"categories", "annotations"}:
        return _coco_records(path, content)
    splits = {k: v for k, v in content.items() if k.lower() in SPLIT_NAMES and isinstance(v, list)}
    if splits:
        if others := [k for k, v in content.items() if isinstance(v, list) and k not in splits]:
            warn(f"{path}: left out lists that are not named after a split: {some(others)}.")
        return [row | {"split": k} for k, v in splits.items() if v for row in _listed(path, v)]
    by_image = content if content and all(map(names_an_image, content)) else content.get("labels")
    if isinstance(by_image, dict):
        names = dict(enumerate(content.get("classes") or ()))
        labels = ((k, names.get(v, v) if isinstance(v, int) else v) for k, v in by_image.items())
        return [(v if isinstance(v, dict) else {"label": v}) | {"path": k} for k, v in labels]
    if _are_records(values) and values[0] and len(set(map(frozenset, values))) == 1:
        if all(map(str.isdecimal, values[0])):
            return [{name: column[row] for name, column in content.items()} for row in values[0]]
        return values
    if len(values) > 1 and all(map(_are_images, values)):
        return [{"path": path, "label": k} for k, paths in content.items() for path in paths]
    lists = list(filter(_are_records, values)) or list(filter(_are_pairs, values))
    return _listed(path, lists[0]) if len(lists) == 1 else [content]


def flattened(origin: str, records: Records) -> Records:
    """With the fields of inner records, and the one label that a list of annotations gives."""
    flat, mixed = list(records), []
    for row, record in enumerate(records):
        if {dict, list}.isdisjoint(map(type, record.values())):
            continue
        own = [key for key in record if column_key(str(key)) in LABEL_NAMES]
        flat[row] = {k: v for k, v in record.items() if not isinstance(v, dict) or "bytes" in v}
        for key, value in _fields(record):
            if not (own and column_key(str(key)) in LABEL_NAMES):
                flat[row].setdefault(key, value)
        notes = {k: record[k] for k in own or record if _are_records(record[k], or_one=bool(own))}
        if (labels := set(_labels_in(notes, {"name"} if own else {"choices"}))) or (own and notes):
            flat[row][own[0] if own else "label"] = next(iter(labels)) if len(labels) == 1 else None
            mixed += [row] * (len(labels) > 1)
    if mixed:
        warn(f"{origin}: {len(mixed):,} records have several classes, so no label: {some(mixed)}.")
    return flat


def _fields(record: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    for key, value in record.items():
        if not isinstance(value, dict):
            yield key, value
        elif "bytes" not in value and not _BY_A_MODEL.search(str(key)):
            yield from _fields(value)


def _labels_in(value: Any, names: set[str], key: str = "") -> Iterator[Any]:
    if isinstance(value, dict):
        for inner in (each for each in value if not _BY_A_MODEL.search(each)):
            yield from _labels_in(value[inner], names, inner)
    elif isinstance(value, list):
        for each in value:
            yield from _labels_in(each, names, key)
    elif value is not None and (key in names or column_key(key) in LABEL_NAMES):
        yield value


def _are_records(content: object, *, or_one: bool = False) -> bool:
    is_list = isinstance(content, list) and set(map(type, content)) == {dict}
    return is_list or (or_one and isinstance(content, dict))


def _are_images(value: object) -> bool:
    """With their suffixes, or else their folders: `owl/7`."""
    return isinstance(value, list) and all(
        isinstance(each, str) and (names_an_image(each) or ("/" in each and " " not in each))
        for each in value
    )


def _are_pairs(value: object) -> bool:
    return isinstance(value, list) and {isinstance(v, list) and len(v) for v in value} == {2}


def _listed(path: Path, content: Any) -> Records:
    if _are_records(content):
        return content
    if isinstance(content, list) and set(map(type, content)) == {list}:
        return [{f"column {n}": cell for n, cell in enumerate(row, 1)} for row in content]
    raise InputError(f"{path} holds neither a list of records nor COCO's annotations.")


def _coco_records(path: Path, coco: dict[str, Any]) -> Records:
    try:
        names = {str(category["id"]): category["name"] for category in coco.get("categories", ())}
        labels = defaultdict(list)
        for annotation in coco.get("annotations", ()):
            number = str(annotation["category_id"])
            labels[str(annotation["image_id"])].append({"name": names[number] if names else number})
        return [image | {"label": labels.get(str(image["id"]))} for image in coco["images"]]
    except (KeyError, TypeError) as error:
        raise InputError(f"{path} is not whole COCO JSON: {error} is not found.") from error
