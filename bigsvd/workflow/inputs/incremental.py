"""Chooses the rows that a run of ``update`` stages absorbs, so that each counts exactly once."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from datetime import date, timedelta

import numpy as np

from bigsvd.blocks.source import Array
from bigsvd.errors import InputError, remedied
from bigsvd.matrix import Matrix
from bigsvd.workflow.inputs.changes import Changes
from bigsvd.workflow.inputs.feed import Feed
from bigsvd.workflow.inputs.files import joined, row_range, rows_at
from bigsvd.workflow.inputs.hashing import DatedRows
from bigsvd.workflow.inputs.night import KeptRows, Night, by_day, by_path
from bigsvd.workflow.inputs.repeats import as_runs, counted, is_version_of, overlapping, repeated
from bigsvd.workflow.records import Ledger, Part, State
from bigsvd.workflow.request import Request
from bigsvd.workflow.spec.days import as_ranges
from bigsvd.workflow.spec.stage import Stage

_RECENT = timedelta(7)
"""Days that 0.2.0 absorbed have no stored keys. Those this near are read again for repeats."""


class IncrementalInput:
    """Compares the files of ``stage`` with the published ledger, and may change ``state``.

    ``reread`` says that the stage's options have changed, so that a refit can trust no old rows.
    """

    def __init__(
        self,
        request: Request,
        stage: Stage,
        published: Ledger,
        state: State,
        kept: KeptRows,
        reread: bool,
    ) -> None:
        self.request, self.stage, self.state, self.kept = request, stage, state, kept
        self.reread, self._other_options = reread and request.refit, reread
        keyed = published.keyed or not published.parts
        self.feed, self.notes = Feed(request.pipeline, stage, keyed), list[str]()
        self._list_days(published)
        self._moves = self.feed.moves([*published.parts, *state.held, *state.waiting])
        if moves := list(self._moves.items()):
            more = f", and {len(moves) - 1} more files have moved" if moves[1:] else ""
            self.notes.append(f"{moves[0][0]} is now {moves[0][1]}, with the same rows{more}")
        state.held, state.waiting = self._moved(state.held), self._moved(state.waiting)
        changes = {"parts": self._moved(published.parts), "keyed": keyed}
        self.ledger = published.model_copy(update=changes)
        """The published ledger, with what has been learnt since that changes no row."""
        # A refit is the time to make up what the parts from 0.2.0 lack.
        old = {x for x in self.ledger.parts if request.refit and (self.reread or not x.labels)}
        old |= {x for x in self.ledger.parts if x.recount}
        self.changes = Changes(self.feed, self.ledger, state, old, request.accept)
        self.changes.notes[:0], self.notes = self.notes, self.changes.notes
        absorbed = {x.day for x in self.ledger.parts}
        last = request.pipeline.day if request.days and not self.feed.one_day_only else date.max
        self._waiting = {k: v for k, v in self.changes.nights.items() if k <= last or k in absorbed}

    def tonight(self, failed: Mapping[date, str]) -> Night | None:
        """Return the earliest day with rows to absorb, if any. ``hashed`` then reads those rows.

        A first fit or a refit gets every day, but for those that ``failed`` a check in some run.
        """
        if self.request.refit or not self.ledger.days:
            return self._all_days(failed)
        day = next((x for x in self._waiting if self._is_whole(x)), None)
        if day is None and self.request.accept:  # no failed check can be what it is meant for
            day = next(iter(self._waiting), None)
        return replace(self._waiting[day], more=day < max(self._waiting)) if day else None

    def hashed(self, night: Night) -> Night | None:
        """Return ``night`` with its rows hashed and checked, or None if they are all repeats."""
        replaced = set(night.replaced)
        earlier = night.parts if night.fresh else self.ledger.parts
        earlier = [x for x in earlier if x.digest and x not in replaced]
        stored = set(earlier)
        held = [x for x in self.state.held if not x.overlaps(*night.parts)]
        by_digest = {x.digest: x for x in (*earlier, *held)}
        parts, failed, keys = [], list(night.failed_checks), dict[date, Array]()
        for part in night.parts:
            if not part.digest:
                part = self._hashed(part, earlier, stored, keys)
                earlier.append(part)
                if part.stop and self.feed.files[part.path].is_fill(part.stop - 1):
                    failed.append(
                        f"{part.path} ends, at row {part.stop - 1}, in rows that are all fill, as "
                        "an unfinished write does; run again once they are written"
                    )
                if part.rows and (original := by_digest.setdefault(part.digest, part)) is not part:
                    failed.append(f"{part.name} has the same rows as {original.name}")
                self.changes.remember([] if part.overlaps(*replaced) else [part])
            parts.append(part)
        only_repeats = not replaced and all(x.repeats and not x.rows for x in parts)
        # Of two days with a copy of a removed row, the second finds that the first has taken it.
        as_before = any(x.recount for x in replaced) and _counts(replaced) == _counts(parts)
        if not night.fresh and (only_repeats or as_before):
            parts_now = self.parts_with(replace(night, parts=parts))
            self.ledger = self.ledger.model_copy(update={"parts": parts_now})
            del self._waiting[parts[0].day]
            return None
        new = by_day(parts)
        for day, old in by_day(night.replaced).items():
            failed += [] if self.reread else self._judge_correction(day, old, new[day], keys)
        night = replace(night, parts=parts, failed_checks=failed, keys=keys)
        recount = self._to_recount(night)
        return replace(night, recount=recount, more=night.more or bool(recount))

    def matrix(self, parts: list[Part], reader: Stage) -> Matrix:
        """Return these rows stacked as one lazy matrix, opened with the options of ``reader``."""
        pieces, files = [], self.feed.files
        for day, own in by_day(self._moved(parts)).items():
            if not self._is_readable(own):
                if not self.kept.has_rows(day):
                    raise InputError(f"the input of {day} is gone, so it cannot be worked on again")
                pieces.append(self.kept.rows(day))
                continue
            for part in (x for x in own if x.rows or not x.repeats):
                file = files[part.path]
                matrix = (file if reader is self.stage else replace(file, stage=reader)).matrix
                if part.repeats:
                    pieces.append(rows_at(matrix, counted(part)))
                else:
                    pieces.append(row_range(matrix, part.start, part.stop or len(matrix)))
        return joined(pieces)

    def can_read(self, parts: list[Part]) -> bool:
        """Return whether ``matrix`` can give these absorbed rows."""
        days = by_day(parts).items()
        return all(self._is_readable(own) or self.kept.has_rows(day) for day, own in days)

    def changed_meanwhile(self, night: Night) -> str | None:
        """Name a file of the night that has changed since it was listed, if there is one.

        Rows may be appended to a file that is meant to grow.
        """
        for path, parts in by_path(night.parts).items():
            read = path in self.feed.files and not self.changes.altered.intersection(parts)
            if read and self.feed.files[path].has_changed(None if parts[0].dated else parts):
                return path
        return None

    def parts_with(self, night: Night) -> list[Part]:
        """Return the parts that count once ``night`` is absorbed."""
        if night.fresh or not night.new:
            return night.parts if night.fresh else self.ledger.parts
        replaced = set(night.replaced)
        return [x for x in self.ledger.parts if x not in replaced] + night.parts

    def ledger_with(self, night: Night) -> Ledger:
        """Return the ledger to publish, without its drift."""
        files, tails = self.feed.files, {} if self.reread else self.ledger.tails
        tails = {path: tail for path, tail in tails.items() if path in files}
        parts = self.parts_with(night)
        # A tail would vouch for the rows of another day that have changed, and still wait.
        unsettled = {x.path for x in self.changes.altered.intersection(parts)}
        for path in by_path(night.parts if night.new else []).keys() & files.keys() - unsettled:
            tails |= {path: files[path].tail()} if self.feed.grows(path) else {}
        refreshed = ((self.changes.refreshed(x), x in night.recount) for x in parts)
        parts = [x.replace(recount=True) if marked else x for x, marked in refreshed]
        return Ledger(parts=parts, tails=tails, keyed=self.ledger.keyed)

    def days_lost_to_refit(self) -> list[date]:
        """Return the absorbed days that a refit could not read, from the input or the output."""
        days = by_day(x for x in self.ledger.parts if x.day not in self.state.excluded).items()
        return [k for k, own in days if k not in self._waiting and not self._can_refit(own)]

    def _list_days(self, published: Ledger) -> None:
        """List today's files. If the path has ``{date}``, add the days to release or to refit."""
        request, state, today = self.request, self.state, self.request.pipeline.day
        known = [*published.parts, *state.held]
        may_be_gone = bool(known)
        if self.feed.one_day_only:
            others = {x.asked for x in state.waiting if request.releases(x.day)}
            if request.refit:
                others |= {*request.days, *(x.asked for x in published.parts)}
            for day in sorted(others.union(x.asked for x in known if x.recount) - {today}):
                self.feed.look(day)
            may_be_gone = bool(others) or today in (*state.excluded, *(x.asked for x in known))
        self.notes += self.feed.look(today, may_be_gone)

    def _all_days(self, failed: Mapping[date, str]) -> Night | None:
        """Return the night of a first fit or a refit."""
        absorbed, accept = by_day(self.ledger.parts), self.request.accept
        nights = {day: x for day, x in self._waiting.items() if accept or self._is_whole(day)}
        failed = {day: run for day, run in failed.items() if day in nights and absorbed}
        objections = [f"{day} failed a check in the run {run}" for day, run in failed.items()]
        if failed and not accept:
            self.notes += [f"{x}, so the refit leaves it waiting" for x in objections]
            blocked = (x for x in nights if x in failed or (x > min(failed) and x not in absorbed))
            nights = {k: nights[k] for k in sorted(nights.keys() - set(blocked))}
            objections = []
        self.changes.remember(x for day in self.state.excluded for x in absorbed.pop(day, []))
        parts, replaced, lost = [], [], []
        for day in sorted({*absorbed, *nights}):
            night = nights.get(day, Night([]))
            old = [] if night.replaced else absorbed[day]
            lost += [] if self._can_refit(old, whole=not night.parts) else [day]
            parts += old + night.parts
            replaced += night.replaced
            objections += night.failed_checks
        if days := as_ranges(lost):
            flags = " ".join(f"--exclude {x}" for x in days)
            message = (
                "--refit needs all that the model has absorbed, and the input of "
                f"{', '.join(days)} is gone or is not as it was; restore it, or do without it by "
                f"adding {flags}"
            )
            raise remedied(InputError(message), flags)
        return Night(parts, replaced, True, True, failed_checks=objections) if parts else None

    def _can_refit(self, parts: list[Part], whole: bool = True) -> bool:
        """Say whether a refit can have one day's parts. Kept rows can stand for a ``whole`` day."""
        kept = whole and parts and not self._other_options and self.kept.has_rows(parts[0].day)
        return bool(kept) or self._is_readable(parts)

    def _is_readable(self, parts: list[Part]) -> bool:
        return all(self.changes.is_readable(x) for x in parts if x.digest and x.rows)

    def _is_whole(self, day: date) -> bool:
        return not any(x.dated and self.changes.must_wait(x) for x in self._waiting[day].parts)

    def _hashed(
        self, part: Part, earlier: list[Part], stored: set[Part], keys: dict[date, Array]
    ) -> Part:
        """Read a part, find the rows that repeat ``earlier`` ones, and add to its day's keys.

        The keys of the earlier parts are ``stored`` in the output, or else among ``keys``.
        """
        file = self.feed.files[part.path]
        stop = part.stop or len(file.matrix)
        found = file.fingerprint(part.start, stop, dates=True)
        hashes = {"digest": found.digest, "labels": found.labels, "cells": found.cells}
        part = part.replace(stop=stop, file_rows=len(file.matrix), **hashes)
        if (rows := found.dated) is None:
            return part
        part = part.replace(times=rows.times)
        near = overlapping(earlier, part)
        known = [keys[day] for day in by_day(near) if day in keys]
        known += [self.kept.keys(day) for day in by_day(x for x in near if x in stored)]
        known += self._keys_from_files(x for x in earlier if abs(x.day - part.day) <= _RECENT)
        repeats = repeated(rows, known)
        keys[part.day] = np.concatenate([keys.get(part.day, rows.keys[:0]), rows.keys[~repeats]])
        if count := int(repeats.sum()):
            self.notes.append(f"{count:,} rows of {part.name} repeat earlier ones, and count once")
        cells = int(rows.cells[~repeats].sum())
        return part.replace(repeats=as_runs(repeats), cells=cells)

    def _to_recount(self, night: Night) -> list[Part]:
        """Return the absorbed parts that have the last copy of a row which ``night`` removes.

        A row is not removed if a new one has its labels. That corrects it, and the copy is stale.
        """
        absorbed, staying = set(self.ledger.parts), self.parts_with(night)
        gone = absorbed.difference(staying)
        copies = [x for x in staying if x.repeats and x in absorbed and overlapping(gone, x)]
        if not copies:
            return []
        had = np.concatenate([self.kept.keys(day) for day in by_day(gone)])
        removed = had[~np.isin(had, np.concatenate([had[:0], *night.keys.values()]))]
        arrived = filter(None, (self._dated_rows(x) for x in night.parts if x not in absorbed))
        corrected = np.concatenate([had[:0], *(x.labels[~np.isin(x.keys, had)] for x in arrived)])
        found = []
        for part in copies if len(removed) else []:
            if part.path not in self.feed.files and not self.changes.is_readable(part):
                self.notes.append(f"{part.name} is gone, so its copy of a removed row cannot count")
            elif self.changes.is_readable(part) and (rows := self._dated_rows(part)):
                lost = np.isin(rows.keys, removed) & ~np.isin(rows.labels, corrected)
                found += [part] if lost.any() else []
        return found

    def _dated_rows(self, part: Part) -> DatedRows | None:
        return self.feed.files[part.path].fingerprint(part.start, part.stop, dates=True).dated

    def _keys_from_files(self, parts: Iterable[Part]) -> list[Array]:
        """Return the keys of those of ``parts`` that 0.2.0 absorbed, if they can still be read."""
        old = (x for x in parts if not x.labels and self._is_readable([x]))
        return [x.keys for x in map(self._dated_rows, old) if x]

    def _judge_correction(
        self, day: date, old: list[Part], new: list[Part], keys: Mapping[date, Array]
    ) -> list[str]:
        """Note that a day is replaced, and return any reasons to doubt that it should be."""
        if not any(x.rows for x in new):
            raise InputError(f"{day} would be left with no rows of its own; restore its input")
        digests, paths = {x.digest for x in old}, by_path(old)
        if {x.digest for x in new} == digests and not old[0].labels:
            return []
        if {x.digest for x in new} == digests and any(x.recount for x in old):
            self.notes.append(f"{day} is done again, as rows that it repeated have been removed")
            return []
        rows, cells = (
            [sum(getattr(x, n) for x in y) for y in (old, new)] for n in ("rows", "cells")
        )
        lines = [sum(x.stop - x.start for x in parts) for parts in (old, new)]
        changed = next((x for x in new if x.digest not in digests), new[0])
        self.notes.append(f"{day} is replaced, as {changed.name} has changed or arrived")
        if rows[1] < rows[0] and lines[1] < lines[0]:
            return [f"{day} now has fewer rows: {rows[1]:,} in place of {rows[0]:,}"]
        if cells[1] < cells[0]:
            return [f"{day} now has fewer observed cells: {cells[1]:,} in place of {cells[0]:,}"]
        files = self.feed.files
        for late in (x.path for x in new if x.dated and x.path not in paths and not x.times):
            for twin in (x for x in paths if x in files):
                if is_version_of(files[late].matrix, files[twin].matrix):
                    return [f"{late} has appeared beside {twin}, and seems to repeat its rows"]
        if not (changed.dated or self.feed.grows(changed.path)):
            parts = [x for x in self.ledger.parts if x.path == changed.path]
            shared = day in keys and np.isin(keys[day], self.kept.keys(day)).any()
            if parts and self.changes.altered.issuperset(parts) and not shared:
                return [f"{changed.path} was overwritten, and may hold another day than {day}"]
        return []

    def _moved(self, parts: list[Part]) -> list[Part]:
        moves = self._moves
        return [x.replace(path=moves[x.path]) if x.path in moves else x for x in parts]


def _counts(parts: Iterable[Part]) -> set[tuple[object, ...]]:
    """Return what decides which rows ``parts`` give."""
    return {(x.digest, x.labels, x.repeats) for x in parts}
