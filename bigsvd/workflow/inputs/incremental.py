"""Finds the new rows in the input of ``update`` stages, so that each is absorbed exactly once.

Rows are tracked as ``Part``s: ranges of one file, each with a day. A part is absorbed (in the
published ledger), held (undone by a rollback), waiting (seen, but not absorbed) or new.
"""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from datetime import date

from bigsvd.errors import InputError
from bigsvd.io.paths import DataPath
from bigsvd.matrix import Matrix, as_matrix
from bigsvd.workflow.inputs.files import InputFile, list_files, row_range
from bigsvd.workflow.records import Ledger, Part, State
from bigsvd.workflow.request import Request
from bigsvd.workflow.spec.days import Spans, as_ranges, day_in
from bigsvd.workflow.spec.stage import Stage
from bigsvd.workflow.spec.templates import PathPattern


@dataclass(frozen=True)
class Night:
    """The rows that one run works on: one day's, or at a first fit every day's."""

    parts: list[Part]
    new: bool = False
    """Whether they are yet to be absorbed."""
    fresh: bool = False
    """Whether the models start from nothing."""
    more: bool = False
    """Whether another day is waiting."""
    failed_checks: list[str] = field(default_factory=list)
    """Reasons not to absorb them, which ``--accept`` overrules."""

    @property
    def spans(self) -> Spans:
        """The start and stop of each day among the rows, once the parts are stacked."""
        spans: Spans = {}
        stop = 0
        for part in self.parts:
            start = spans[part.day][0] if part.day in spans else stop
            stop += part.stop - part.start
            spans[part.day] = start, stop
        return spans


class IncrementalInput:
    """Compares the files of ``stage`` with the published ledger. It adds to ``state.waiting``."""

    def __init__(self, request: Request, stage: Stage, published: Ledger, state: State) -> None:
        self.request, self.pipeline, self.stage = request, request.pipeline, stage
        self.published, self.state = published, state
        self.ledger = Ledger(drift=published.drift) if request.refit else published
        self.files: dict[str, InputFile] = {}
        self.whole: dict[str, Part] = {}
        """Each file as one new part, with the day that it would then belong to."""
        self.notes: list[str] = []
        self._verified: set[str] = set()

    def tonight(self) -> Night | None:
        """Return the earliest day with rows to absorb, if any. ``hashed`` then reads those rows."""
        state, one_day_only = self.state, any(path.dated for path in self.stage.data_paths)
        self._list_days(one_day_only)
        absorbed = _by_path(self.ledger.parts)
        seen = _by_path([*self._parts_to_refit(), *state.held, *state.waiting])
        parts = []
        for path in self.files:
            parts += self._unabsorbed(path, absorbed[path], seen[path])
        self._remember(x for x in parts if x.day in state.excluded)
        parts = self._without_held([x for x in parts if x.day not in state.excluded])
        if self.request.days and not one_day_only:
            parts = [x for x in parts if x.day <= self.pipeline.day]
        if not parts:
            return None
        parts.sort(key=lambda part: part.day)
        if not self.ledger.parts:
            return Night(parts, new=True, fresh=True)
        first = [x for x in parts if x.day == parts[0].day]
        failed = self._check_late_files(first)
        return Night(first, new=True, more=len(first) < len(parts), failed_checks=failed)

    def hashed(self, night: Night) -> Night:
        """Return ``night`` with its rows counted, hashed and checked for copies and for fill."""
        parts, failed = [], list(night.failed_checks)
        held = [x for x in self.state.held if not x.overlaps(*night.parts)]
        by_digest = {x.digest: x for x in (*self.ledger.parts, *held)}
        for unread in night.parts:
            file = self.files[unread.path]
            stop = unread.stop or len(file.matrix)
            digest = file.digest(unread.start, stop)
            part = unread.replace(stop=stop, file_rows=len(file.matrix), digest=digest)
            parts.append(part)
            if stop and file.is_fill(stop - 1):
                failed.append(
                    f"{part.path} ends, at row {stop - 1}, in rows that are all fill, as an "
                    "unfinished write does; run again once they are written"
                )
            if stop and (original := by_digest.setdefault(digest, part)) is not part:
                failed.append(f"{_named(part)} has the same rows as {_named(original)}")
        self._remember(parts)
        return replace(night, parts=parts, failed_checks=failed)

    def matrix(self, parts: list[Part], reader: Stage) -> Matrix:
        """Return these rows stacked as one lazy matrix, opened with the options of ``reader``."""
        pieces = []
        for part in parts:
            if part.path not in self.files:
                self._list(part.asked, may_be_gone=True)
            if (file := self.files.get(part.path)) is None:
                raise InputError(f"{part.path} is gone, so {part.day} cannot be worked on again")
            matrix = (file if reader is self.stage else replace(file, stage=reader)).matrix
            pieces.append(row_range(matrix, part.start, part.stop or len(matrix)))
        return pieces[0] if len(pieces) == 1 else as_matrix(pieces)

    def require_unchanged(self, night: Night) -> None:
        """Raise if the night's rows changed during the run. Others may have been appended."""
        for path, parts in _by_path(night.parts).items():
            if path in self.files:
                self.files[path].require_unchanged(parts)

    def ledger_with(self, night: Night) -> Ledger:
        """Return the ledger to publish, which has the night's rows in it."""
        new = night.parts if night.new else []
        parts = [*map(self._with_signature_now, self.ledger.parts), *new]
        tails = {path: tail for path, tail in self.ledger.tails.items() if path in self.files}
        tails |= {path: self.files[path].tail() for path in _by_path(new) if self._grows(path)}
        return Ledger(parts=parts, tails=tails)

    def _list_days(self, one_day_only: bool) -> None:
        """List today's files. If the path has ``{date}``, add the days to release or to refit."""
        request, state, today = self.request, self.state, self.pipeline.day
        known = [*self.published.parts, *state.held]
        may_be_gone = bool(known)
        if one_day_only:
            others = {x.asked for x in state.waiting if request.releases(x.day)}
            if request.refit:
                others |= {*request.days, *(x.asked for x in self.published.parts)}
            for day in sorted(others - {today}):
                self._list(day, may_be_gone=True)
            may_be_gone = bool(others) or today in (*state.excluded, *(x.asked for x in known))
        self.notes += self._list(today, may_be_gone)

    def _list(self, day: date, may_be_gone: bool) -> list[str]:
        """Add the files that a run on ``day`` sees. Return a message for each path with none."""
        pipeline = self.pipeline if day == self.pipeline.day else self.pipeline.on(day)
        absent = []
        for path in pipeline.stages[self.stage.name].data_paths:
            try:
                files = list_files(path, self.stage, pipeline.secrets)
            except InputError as error:
                if not (may_be_gone and self._may_be_empty(path)):
                    raise
                absent.append(str(error))
                continue
            for file in (x for x in files if x.label not in self.files):
                self.files[file.label], self.whole[file.label] = file, _as_part(file, path, day)
        return absent

    def _may_be_empty(self, path: PathPattern) -> bool:
        """Old files may expire from a folder or a glob, but a lone file or store may not vanish."""
        if path.dated or re.search(r"[*?\[]", path.pattern):
            return True
        return DataPath.at(path.pattern, self.stage.storage_options).exists()

    def _grows(self, path: str) -> bool:
        """Return whether ``path`` is a zarr store to which each day's rows are appended."""
        return self.files[path].listing.is_store and not self.whole[path].dated

    def _parts_to_refit(self) -> list[Part]:
        """Return the parts that ``--refit`` absorbs again, or raise if a day's input is gone."""
        parts = self.published.parts if self.request.refit else []
        known = {x.path for x in parts}
        rewritten = {x.day for x in self.whole.values() if x.dated and x.path not in known}
        lost = {x.day for x in parts if x.path not in self.files} - rewritten
        if days := as_ranges(lost - set(self.state.excluded)):
            remedy = " ".join(f"--exclude {x}" for x in days)
            raise InputError(
                "--refit needs all that the model has absorbed, and the input of "
                f"{', '.join(days)} is gone; restore it, or do without it by adding {remedy}"
            )
        return parts

    def _unabsorbed(self, path: str, absorbed: list[Part], seen: list[Part]) -> list[Part]:
        """Return a file's rows outside ``absorbed``. Those ``seen`` before keep their day."""
        file, whole, excluded = self.files[path], self.whole[path], self.state.excluded
        if whole.dated and whole.day in excluded:
            return []
        if not absorbed and len(seen) < 2 and not self._grows(path):  # no need to open it
            return [whole.replace(day=seen[0].day) if seen else whole]
        if not file.still_has(absorbed, self.ledger.tails.get(path)):
            for part in absorbed:
                if part.day not in excluded and not file.still_has([part]):
                    raise _day_changed(part.day, f"{_named(part)} has been rewritten")
        self._verified.add(path)
        count, found = file.row_count([*absorbed, *seen]), list[Part]()
        for part in seen:
            stop = min(part.stop, count)
            if part.start < stop and not part.overlaps(*absorbed, *found):
                found.append(whole.replace(day=part.day, start=part.start, stop=stop))
        row = 0  # whatever lies between the known ranges, or after them, is new
        for start, stop in [*sorted((x.start, x.stop) for x in absorbed + found), (count, count)]:
            if row < min(start, count):
                day = whole.day if whole.dated or row == 0 else whole.asked
                found.append(whole.replace(day=day, start=row, stop=min(start, count)))
            row = stop
        return found

    def _without_held(self, parts: list[Part]) -> list[Part]:
        """Leave out the parts that a rollback undid, unless their rows have changed since."""
        days = {x.day for x in parts}
        held = [x for x in self.state.held if x.day in days]
        intact = [x for x in held if x.path in self.files and self.files[x.path].still_has([x])]
        whole_days = {x.day for x in held if x.dated} - {x.day for x in held if x not in intact}
        undated = [x for x in intact if not x.dated]
        left_out = [x for x in parts if x.day in whole_days or x.overlaps(*undated)]
        for span in as_ranges(x.day for x in left_out):
            self.notes.append(f"{span} is held back by a rollback; --release {span} lets it in")
        return [x for x in parts if x not in left_out]

    def _check_late_files(self, parts: list[Part]) -> list[str]:
        """Object to a new file in a day that is absorbed, which may hold the same rows again."""
        day, added = parts[0].day, [x for x in parts if x.dated and not x.start]
        old = [x for x in self.ledger.parts if x.dated and x.day == day]
        if not (added and old):
            return []
        if gone := [x for x in old if x.path not in self.files]:
            raise _day_changed(day, f"{gone[0].path} has given way to {added[0].path}")
        return [str(_day_changed(day, f"{added[0].path} has appeared beside {old[0].path}"))]

    def _remember(self, parts: Iterable[Part]) -> None:
        """Note the parts whose path has no date, so that they keep their day if this run fails."""
        for part in (x for x in parts if not x.dated and not x.overlaps(*self.state.held)):
            self.state.waiting = [*(x for x in self.state.waiting if not x.overlaps(part)), part]

    def _with_signature_now(self, part: Part) -> Part:
        """Refresh a part whose file was touched or grew, so that no later run hashes it again."""
        file = self.files[part.path] if part.path in self._verified else None
        if file is None or file.listing.signature == part.signature:
            return part
        return part.replace(signature=file.listing.signature, file_rows=len(file.matrix))


def _as_part(file: InputFile, path: PathPattern, asked: date) -> Part:
    """Return a whole file as a part. Its day is the date in its path, or else the run's."""
    named = day_in(file.url.removeprefix(path.root))
    if file.listing.is_store:  # one whose name has no day, or is fixed, may grow for many days
        dated = bool(named) and file.url != path.fixed
    else:
        dated = bool(named) or path.dated
    signature = file.listing.signature
    return Part(day=named or asked, path=file.label, signature=signature, asked=asked, dated=dated)


def _day_changed(day: date, how: str) -> InputError:
    return InputError(
        f"{day} has changed since the model absorbed it: {how}. To take it in again, roll back to "
        f"before that day or use --refit; to keep the model as it is, use --exclude {day}"
    )


def _named(part: Part) -> str:
    whole = part.start == 0 and part.stop == part.file_rows
    return part.path if whole else f"{part.path} (rows {part.start}-{part.stop - 1})"


def _by_path(parts: Iterable[Part]) -> defaultdict[str, list[Part]]:
    groups = defaultdict(list)
    for part in parts:
        groups[part.path].append(part)
    return groups
