"""The records in JSON of any usual shape."""

from collections import defaultdict
from pathlib import Path
from typing import Any

from rotaframe.console import warn
from rotaframe.data.kinds.decode import names_an_image
from rotaframe.data.readers.folders import SPLIT_NAMES
from rotaframe.errors import InputError, some

Records = list[dict[str, Any]]


def are_records(content: object) -> bool:
    return isinstance(content, list) and set(map(type, content)) == {dict}


def records_in(path: Path, content: Any) -> Records:
    """Of a list of records or of pairs, or of an object that holds samples in one of these ways:

    COCO's lists; a list for each split or each class; a label or a record for each image; columns,
    as pandas writes them; or one list of records or pairs among other things. Any other object is
    one record.
    """
    if not isinstance(content, dict):
        return _listed(path, content)
    values = list(content.values())
    if are_records(content.get("images")) and content.keys() & {"categories", "annotations"}:
        return _coco_records(path, content)
    splits = {k: v for k, v in content.items() if k.lower() in SPLIT_NAMES and isinstance(v, list)}
    if splits:
        if others := [k for k, v in content.items() if isinstance(v, list) and k not in splits]:
            warn(f"{path}: left out lists that are not named after a split: {some(others)}.")
        return [row | {"split": k} for k, v in splits.items() if v for row in _listed(path, v)]
    if content and all(map(names_an_image, content)):
        named = ((k, v if isinstance(v, dict) else {"label": v}) for k, v in content.items())
        return [record | {"path": name} for name, record in named]
    if are_records(values) and all(_are_row_numbers(column) for column in values):
        return [{name: column.get(row) for name, column in content.items()} for row in values[0]]
    if len(values) > 1 and all(map(_are_images, values)):
        return [{"path": path, "label": k} for k, paths in content.items() for path in paths]
    lists = list(filter(are_records, values)) or list(filter(_are_pairs, values))
    return _listed(path, lists[0]) if len(lists) == 1 else [content]


def _are_images(value: object) -> bool:
    """With their suffixes, or else their folders: `owl/7`."""
    return isinstance(value, list) and all(
        isinstance(each, str) and (names_an_image(each) or ("/" in each and " " not in each))
        for each in value
    )


def _are_pairs(value: object) -> bool:
    return isinstance(value, list) and {isinstance(v, list) and len(v) for v in value} == {2}


def _listed(path: Path, content: Any) -> Records:
    if are_records(content):
        return content
    if isinstance(content, list) and set(map(type, content)) == {list}:
        return [{f"column {n}": cell for n, cell in enumerate(row, 1)} for row in content]
    raise InputError(f"{path} holds neither a list of records nor COCO's annotations.")


def _are_row_numbers(column: dict[str, Any]) -> bool:
    return bool(column) and all(map(str.isdecimal, column))


def _coco_records(path: Path, coco: dict[str, Any]) -> Records:
    try:
        names = {str(category["id"]): category["name"] for category in coco.get("categories", ())}
        labels = defaultdict(set)
        for annotation in coco.get("annotations", ()):
            number = str(annotation["category_id"])
            labels[str(annotation["image_id"])].add(names[number] if names else number)
        images = [(image, labels[str(image["id"])]) for image in coco["images"]]
        mixed = [image["file_name"] for image, found in images if len(found) > 1]
    except (KeyError, TypeError) as error:
        raise InputError(f"{path} is not whole COCO JSON: {error} is not found.") from error
    if mixed:
        warn(f"{path}: {len(mixed):,} images have several classes, so no label: {some(mixed)}.")
    return [image | {"label": min(found) if len(found) == 1 else None} for image, found in images]
