"""Running a study and writing down what it found."""

import os
import re
from dataclasses import asdict, replace
from typing import Any

from rotaframe.console import say
from rotaframe.errors import InputError, look_up
from rotaframe.files import atomically, write_csv, write_json
from rotaframe.studies.findings import Findings, Table
from rotaframe.studies.lab import STUDY_FORMAT, Lab
from rotaframe.studies.plots import against_the_first_row
from rotaframe.studies.registry import STUDIES, Study

_COLUMNS = ("table", "row", "column", "published", "mean", "deviation", "seeds")
_TOO_SHORT = "Training stops long before it converges."
_KEY = (
    "Cells: our mean ± the deviation over seeds [the published figure]. "
    "Verdicts: the lead, seed by seed, ± its 95% margin."
)


def reproduce(name: str, lab: Lab) -> str:
    """Write NAME-SCALE.json, .csv, .md and plots to `lab.out`, and return the Markdown."""
    study = look_up("study", name, STUDIES)
    _check(study, lab)
    findings = _run(study, lab)
    if reused := sum(lab.was_on_disk.values()):
        say(
            f"{reused} of {len(lab.was_on_disk)} trials were read from {lab.out / 'trials'}, and "
            "not run again. Give another --out to run them all."
        )
    stem = f"{name}-{lab.scale}"
    cells = [t.cell(*place) for t in findings.tables for place in t.published | t.ours]
    content = {"format": STUDY_FORMAT, "study": name, "scale": lab.scale, "setup": findings.setup}
    content |= {"cells": cells, "claims": [asdict(claim) for claim in findings.claims]}
    write_json(lab.out / f"{stem}.json", content | {"details": lab.details})
    write_csv(lab.out / f"{stem}.csv", _COLUMNS, ([cell[c] for c in _COLUMNS] for cell in cells))
    plots = findings.plots or {"table": against_the_first_row(findings.tables[0])}
    for words, figure in plots.items():
        with atomically(lab.out / f"{stem}-{re.sub('[, ]+', '-', words.lower())}.png") as partial:
            figure.savefig(partial, format="png", dpi=130)
    page = _page(f"{name}, at the {lab.scale} scale", findings)
    with atomically(lab.out / f"{stem}.md") as partial:
        partial.write_text(page, encoding="utf-8")
    return page


def _run(study: Study, lab: Lab) -> Findings:
    findings = study.medium(lab) if study.medium and lab.scale == "medium" else study.run(lab)
    if lab.bf16:
        findings = replace(findings, setup=f"{findings.setup} Training was in bf16.")
    if lab.missing_cells:
        missing = f"Cells that have yet to be run, and that no verdict covers: {lab.missing_cells}."
        findings = replace(findings, setup=f"{findings.setup} {missing}")
    if lab.scale == "small" and study.data != "none" and not study.small_suffices:
        return replace(findings, claims=[claim.untested(_TOO_SHORT) for claim in findings.claims])
    return findings


def _check(study: Study, lab: Lab) -> None:
    if lab.scale == "medium" and study.medium is None:
        names = ", ".join(name for name, each in STUDIES.items() if each.medium)
        raise InputError(f"This study has no medium scale. These have: {names}.")
    if (lab.bf16 or lab.rows or lab.columns) and study.data == "none":
        raise InputError("--bf16, --rows and --columns are for studies that train on a data set.")
    if int(os.environ.get("WORLD_SIZE", "1")) > 1:
        raise InputError("A study runs in one process. Start it without torchrun.")
    if lab.seed_count is not None and lab.seed_count < 1:
        raise InputError(f"--seeds must be at least 1, not {lab.seed_count}.")
    if lab.data is not None and not lab.data.exists():
        raise InputError(f"{lab.data} does not exist.")
    try:
        (lab.out / "trials").mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write to {lab.out}: {error.strerror}.") from error


def _page(title: str, findings: Findings) -> str:
    verdicts = "\n".join(
        f"- **{c.verdict.capitalize()}:** {c.statement} {c.evidence}" for c in findings.claims
    )
    tables = map(_markdown, findings.tables)
    return "\n\n".join([f"# {title}", findings.setup, *tables, verdicts, _KEY]) + "\n"


def _markdown(table: Table) -> str:
    """Padded, so that it also reads in a terminal."""
    header = [table.title, *table.columns]
    rows = [[r, *(_text(table.cell(r, c), table.style) for c in table.columns)] for r in table.rows]
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    lines = [header, ["-" * width for width in widths], *rows]
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def _text(cell: dict[str, Any], style: str) -> str:
    ours = " ± ".join(f"{cell[k]:{style}}" for k in ("mean", "deviation") if cell[k] is not None)
    if diverged := cell["values"].count(None):
        ours = f"{diverged} of {cell['seeds']} diverged"
    published = "" if cell["published"] is None else f" [{cell['published']:{style}}]"
    return (ours or "-") + published
