"""Runs, plans and standings as a terminal shows them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from datetime import date
from typing import Any

from bigsvd.execution.resources import format_bytes
from bigsvd.workflow.records import Run, StageRecord
from bigsvd.workflow.spec.days import as_ranges
from bigsvd.workflow.status import Standing

_DRIFT = {
    "mean_shift": "mean shift",
    "variance_ratio": "variance ratio",
    "residual_ratio": "residual ratio",
    "t2_ratio": "T² ratio",
    "angle": "angle",
    "rotation": "rotation",
}


def run_text(record: Run) -> str:
    rows = []
    for name, stage in record.stages.items():
        seconds = f"{stage.seconds:.2f} s" if stage.seconds else ""
        found = _findings(stage) or [stage.reason if stage.status != "failed" else ""]
        rows += [[name, stage.status, seconds, found[0]], *(["", "", "", x] for x in found[1:])]
    absorbed = f", with the rows of {_days(record.new_days)}" if record.new_days else ""
    lines = [f"{record.pipeline}: {record.status}{absorbed} (run {record.id})", *_table(rows)]
    if record.results and (files := [x for y in record.stages.values() for x in y.files]):
        lines += [f"Results are in {record.results}:", f"  {'  '.join(files)}"]
    return "\n".join([*lines, *_failure(record, message=False)])


def plan_text(plan: Mapping[str, Any]) -> str:
    rows = [["stage", "would", "method", "passes", "memory", "disk", "because"]]
    for name, x in plan["stages"].items():
        sizes = [_shown(size, format_bytes) for size in (x.memory, x.disk)]
        action = "run" if x.runs else "skip"
        rows.append([name, action, _shown(x.method), _shown(x.passes), *sizes, x.reason])
    absorbs = f", absorbing {_days(plan['absorbs'])}" if plan["absorbs"] else ""
    return "\n".join(
        [f"{plan['pipeline']} on {plan['day']}{absorbs}", *_table(rows), *plan["notes"]]
    )


def standing_text(standing: Standing) -> str:
    facts = {
        "output": standing.output,
        "latest": standing.latest or "nothing is published",
        "running": standing.holder,
        "newest day": standing.newest_day,
        "age of data": standing.age is not None and hours(standing.age),
        "missing days": _days(standing.missing),
        "held back": _days(standing.held),
        "excluded": _days(standing.excluded),
    }
    lines = [standing.pipeline, *_table([[k, str(v)] for k, v in facts.items() if v])]
    if standing.runs:
        header = ["run", "date", "status", "seconds", "ran", ""]
        lines += ["Last runs", *_table([header, *(_run_row(x, standing) for x in standing.runs)])]
    for stage, nights in standing.drift.items():
        rows = [[x["day"], *(_shown(x[key], "{:.3g}".format) for key in _DRIFT)] for x in nights]
        lines += [f"Drift of {stage}", *_table([["day", *_DRIFT.values()], *rows])]
    return "\n".join([*lines, *(_failure(standing.runs[-1]) if standing.runs else [])])


def hours(seconds: float) -> str:
    return f"{seconds / 3600:,.1f} h"


def _run_row(run: Run, standing: Standing) -> list[str]:
    seconds = f"{(run.finished - run.started).total_seconds():.1f}" if run.finished else "-"
    ran = " ".join(name for name, stage in run.stages.items() if stage.status == "ran")
    kept = "latest" if run.id == standing.latest else "kept" * (run.id in standing.generations)
    return [run.id, str(run.day), run.status, seconds, ran or "-", kept]


def _failure(record: Run, message: bool = True) -> list[str]:
    if (failure := record.failure) is None:
        return []
    facts = {
        "stage": failure.stage,
        "error": failure.message if message else None,
        "value": _shown(failure.value, f"{failure.measure} = {{:.6g}}".format, ""),
        "limit": _shown(failure.limit, "{:g}".format, ""),
        "log": record.log,
        "next": failure.next_command,
    }
    rows = [[key, text] for key, text in facts.items() if text]
    rows += [["or else", command] for command in failure.other_commands]
    return [f"The run {record.id} did not finish", *_table(rows)]


def _findings(stage: StageRecord) -> list[str]:
    summary, measures = stage.summary, stage.measures
    if summary.get("kind") == "imputation":
        found = summary["diagnostics"]
        lines = [f"filled {found['gaps']:,} gaps ({found['gap_share']:.1%}) by {found['method']}"]
        if found["error"] is not None:
            figures = (
                f"{found['error']:.3g} deviations (column means: {found['baseline_error']:.3g})"
            )
            lines.append(f"error on hidden cells: {figures}")
        return lines + _left_out(found)
    if "singular_values" in summary:
        shares = summary["explained_variance_ratio"]
        what = "variance" if summary["kind"] == "pca" else "sum of squares"
        each = ", ".join(f"{x:.1%}" for x in shares[:5]) + ", ..." * (len(shares) > 5)
        lines = [f"rank {summary['rank']} keeps {sum(shares):.2%} of the {what} ({each})"]
        if "drift" in summary:
            lines.append(", ".join(f"{text} {measures[key]:.3g}" for key, text in _DRIFT.items()))
        return lines
    if "shape" in summary:
        labels = f", labelled by {', '.join(summary['labels'])}" if summary.get("labels") else ""
        return ["{:,} x {:,}".format(*summary["shape"]) + labels]
    return [", ".join(stage.files)] if stage.files else []


def _left_out(diagnostics: Mapping[str, Any]) -> list[str]:
    rows, columns = diagnostics["empty_rows"], diagnostics["empty_columns"]
    return [f"left out as empty: {rows:,} rows, {columns:,} columns"] if rows or columns else []


def _days(days: Iterable[date]) -> str:
    return ", ".join(as_ranges(days))


def _shown(value: Any, text: Callable[[Any], str] = str, absent: str = "-") -> str:
    return absent if value is None else text(value)


def _table(rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [("  " + "  ".join(map(str.ljust, row, widths))).rstrip() for row in rows]
