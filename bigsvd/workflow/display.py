"""Formats a run's record, a plan and a status as text for a terminal."""

from collections.abc import Callable, Iterable, Mapping
from datetime import date
from typing import Any

from bigsvd.execution.resources import format_bytes
from bigsvd.models.diagnostics import table_lines
from bigsvd.workflow.records import Run, StageRecord
from bigsvd.workflow.spec.checks import DRIFT
from bigsvd.workflow.spec.days import as_ranges
from bigsvd.workflow.status import Status

_DRIFT = {name: name.replace("_", " ").replace("t2", "T²") for name in DRIFT}


def run_text(record: Run) -> str:
    rows = []
    for name, stage in record.stages.items():
        seconds = f"{stage.seconds:.2f} s" if stage.seconds else ""
        found = _findings(stage) or [stage.reason if stage.status != "failed" else ""]
        rows += [[name, stage.status, seconds, found[0]], *(["", "", "", x] for x in found[1:])]
    absorbed = f", with the rows of {_days(record.new_days)}" if record.new_days else ""
    lines = [f"{record.pipeline}: {record.status}{absorbed} (run {record.id})", *_table(rows)]
    lines += [f"{'warning' if x in record.warnings else 'note'}: {x}" for x in record.notes]
    if record.results and (files := [x for y in record.stages.values() for x in y.files]):
        lines += [f"Results are in {record.results}:", f"  {'  '.join(files)}"]
    return "\n".join([*lines, *_failure(record, message=False)])


def plan_text(plan: Mapping[str, Any]) -> str:
    rows = [["stage", "would", "method", "passes", "memory", "disk", "because"]]
    for name, x in plan["stages"].items():
        sizes = [_shown(x[key], format_bytes) for key in ("memory", "disk")]
        action = "run" if x["runs"] else "skip"
        rows.append([name, action, _shown(x["method"]), _shown(x["passes"]), *sizes, x["reason"]])
    absorbs = f", absorbing {_days(plan['absorbs'])}" if plan["absorbs"] else ""
    title = f"{plan['pipeline']} on {plan['day']}{absorbs}"
    return "\n".join([title, *_table(rows), *plan["notes"]])


def status_text(status: Status) -> str:
    facts = {
        "output": status.output,
        "latest": status.latest or "nothing is published",
        "running": status.holder,
        "newest day": status.newest_day,
        "age of data": status.age is not None and hours(status.age),
        "missing days": _days(status.missing),
        "held back": _days(status.held),
        "excluded": _days(status.excluded),
    }
    lines = [status.pipeline, *_table([[k, str(v)] for k, v in facts.items() if v])]
    if status.runs:
        header = ["run", "date", "status", "seconds", "ran", ""]
        lines += ["Last runs", *_table([header, *(_run_row(x, status) for x in status.runs)])]
    if warnings := dict.fromkeys(text for run in status.runs for text in run.warnings):
        lines += ["Warnings of those runs", *(f"  {text}" for text in warnings)]
    for stage, nights in status.drift.items():
        rows = [[x["day"], *(_shown(x[key], "{:.3g}".format) for key in _DRIFT)] for x in nights]
        lines += [f"Drift of {stage}", *_table([["day", *_DRIFT.values()], *rows])]
    return "\n".join([*lines, *(_failure(status.runs[-1]) if status.runs else [])])


def hours(seconds: float) -> str:
    return f"{seconds / 3600:,.1f} h"


def _run_row(run: Run, status: Status) -> list[str]:
    seconds = f"{(run.finished - run.started).total_seconds():.1f}" if run.finished else "-"
    ran = " ".join(name for name, stage in run.stages.items() if stage.status == "ran")
    kept = "kept" if run.id in status.generations else ""
    kept = "latest" if run.id == status.latest else kept
    return [run.id, str(run.day), run.status, seconds, ran or "-", kept]


def _failure(record: Run, message: bool = True) -> list[str]:
    """Return the lines that say why a run failed and what to type next; none if it did not."""
    if (failure := record.failure) is None:
        return []
    needs_mending = failure.other_commands and failure.next_command == record.command
    facts = {
        "stage": failure.stage,
        "error": failure.message if message else None,
        "value": _shown(failure.value, f"{failure.measure} = {{:.6g}}".format, ""),
        "limit": _shown(failure.limit, "{:g}".format, ""),
        "log": record.log,
        "once mended" if needs_mending else "next": failure.next_command,
    }
    rows = [[key, text] for key, text in facts.items() if text]
    rows += [["or else", command] for command in failure.other_commands]
    return [f"The run {record.id} did not finish", *_table(rows)]


def _findings(stage: StageRecord) -> list[str]:
    """Return a line or a few that sum up a stage's result."""
    summary, measures = stage.summary, stage.measures
    if summary.get("kind") == "imputation":
        found = summary["diagnostics"]
        lines = [f"filled {found['gaps']:,} gaps ({found['gap_share']:.1%}) by {found['method']}"]
        if found["error"] is not None:
            others = f"column means: {found['baseline_error']:.3g}"
            if (line := found.get("interpolation_error")) is not None:
                others = f"interpolation: {line:.3g}, {others}"
            lines.append(f"error on hidden cells: {found['error']:.3g} deviations ({others})")
        lines += table_lines(found)
        rows, columns = found["empty_rows"], found["empty_columns"]
        if rows or columns:
            lines.append(f"left out as empty: {rows:,} rows, {columns:,} columns")
        return lines
    if "singular_values" in summary:
        shares = summary["explained_variance_ratio"]
        what = "variance" if summary["kind"] == "pca" else "sum of squares"
        each = ", ".join(f"{x:.1%}" for x in shares[:5]) + (", ..." if len(shares) > 5 else "")
        lines = [f"rank {summary['rank']} keeps {sum(shares):.2%} of the {what} ({each})"]
        if "drift" in summary:
            lines.append(", ".join(f"{text} {measures[key]:.3g}" for key, text in _DRIFT.items()))
        return lines
    if "shape" in summary:
        labels = f", labelled by {', '.join(summary['labels'])}" if summary.get("labels") else ""
        lines = ["{:,} x {:,}".format(*summary["shape"]) + labels]
        if summary.get("ndcg") is not None:
            figures = "{ndcg:.3f} (popularity: {popularity_ndcg:.3f})".format(**summary)
            lines.append(f"NDCG on hidden lines: {figures}")
        return lines
    return [", ".join(stage.files)] if stage.files else []


def _days(days: Iterable[date]) -> str:
    return ", ".join(as_ranges(days))


def _shown(value: Any, text: Callable[[Any], str] = str, absent: str = "-") -> str:
    return absent if value is None else text(value)


def _table(rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [("  " + "  ".join(map(str.ljust, row, widths))).rstrip() for row in rows]
