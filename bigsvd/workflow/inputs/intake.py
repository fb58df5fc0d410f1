"""Decides which rows are tonight's, so that each row is absorbed exactly once."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from datetime import date
from typing import Any

from bigsvd.errors import InputError
from bigsvd.workflow.inputs.feed import Feed
from bigsvd.workflow.records import Ledger, Part, State
from bigsvd.workflow.request import Request
from bigsvd.workflow.spec.days import as_ranges


@dataclass(frozen=True)
class Night:
    """The rows that one run works on: one day's, or at a first fit every day's."""

    parts: list[Part]
    new: bool
    """Whether they are yet to be absorbed."""
    fresh: bool = False
    """Whether the models start from nothing."""
    more: bool = False
    """Whether another day is waiting."""
    doubts: list[str] = field(default_factory=list)
    """Reasons not to absorb them, which ``--accept`` overrules."""

    @property
    def spans(self) -> dict[date, tuple[int, int]]:
        """Where each day lies among the rows."""
        spans: dict[date, tuple[int, int]] = {}
        top = 0
        for part in self.parts:
            start, top = spans.get(part.day, (top,))[0], top + part.stop - part.start
            spans[part.day] = start, top
        return spans


class Intake:
    """Compares a feed with a ledger. It notes in ``state`` the day of rows that have no date."""

    def __init__(self, feed: Feed, ledger: Ledger, state: State, request: Request) -> None:
        self.feed, self.published, self.state, self.request = feed, ledger, state, request
        self.ledger = Ledger(drift=ledger.drift) if request.refit else ledger
        self.notes: list[str] = []
        self._verified: set[str] = set()

    def tonight(self) -> Night | None:
        """The earliest day that is waiting. New rows are not read until ``measured``."""
        self._look()
        forgotten = self._refittable() if self.request.refit else []
        absorbed = _by_path(self.ledger.parts)
        marks = _by_path([*forgotten, *self.state.held, *self.state.waiting])
        offers = [x for p in self.feed.found for x in self._offers(p, absorbed[p], marks[p])]
        self._remember(x for x in offers if x.day in self.state.excluded)
        offers = self._unheld([x for x in offers if x.day not in self.state.excluded])
        if self.request.days and not self.feed.templated:
            offers = [x for x in offers if x.day <= self.feed.pipeline.day]
        if not offers:
            return None
        offers.sort(key=lambda part: part.day)
        if not self.ledger.parts:
            return Night(offers, new=True, fresh=True)
        parts = [x for x in offers if x.day == offers[0].day]
        return Night(parts, True, more=len(parts) < len(offers), doubts=self._additions(parts))

    def measured(self, night: Night) -> Night:
        """``night`` with the count and the digest of each part's rows."""
        parts, doubts = [], list(night.doubts)
        held = [x for x in self.state.held if not any(map(x.overlaps, night.parts))]
        seen = {x.digest: x for x in (*self.ledger.parts, *held)}
        for part in night.parts:
            rows = self.feed.rows[part.path]
            stop = part.stop or len(rows.matrix)
            digest = rows.digest(part.start, stop)
            parts.append(_with(part, stop=stop, file_rows=len(rows.matrix), digest=digest))
            if stop and rows.is_fill(stop - 1):
                doubts.append(
                    f"{part.path} ends, at row {stop - 1}, in rows that are all fill, as an "
                    "unfinished write does; run again once they are written"
                )
            if stop and (twin := seen.setdefault(digest, parts[-1])) is not parts[-1]:
                doubts.append(f"{_named(parts[-1])} has the same rows as {_named(twin)}")
        self._remember(parts)
        return replace(night, parts=parts, doubts=doubts)

    def absorbing(self, night: Night) -> Ledger:
        """The ledger with ``night`` in it, and with files that were only touched seen anew."""
        feed, new = self.feed, night.parts if night.new else []
        parts = [self._seen_anew(x) for x in self.ledger.parts]
        tails = {path: feed.rows[path].tail() for path in _by_path(new) if feed.grows(path)}
        kept = {path: tail for path, tail in self.ledger.tails.items() if path in feed.found}
        return Ledger(parts=[*parts, *new], tails=kept | tails, drift=self.ledger.drift)

    def _look(self) -> None:
        request, state, today = self.request, self.state, self.feed.pipeline.day
        known = [*self.published.parts, *state.held]
        if not self.feed.templated:
            self.notes += self.feed.look(today, may_be_gone=bool(known))
            return
        others = {x.asked for x in state.waiting if request.releases(x.day)}
        if request.refit:
            others |= {*request.days, *(x.asked for x in self.published.parts)}
        for day in sorted(others - {today}):
            self.feed.look(day, may_be_gone=True)
        done = today in state.excluded or any(x.asked == today for x in known)
        self.notes += self.feed.look(today, may_be_gone=done or bool(others))

    def _refittable(self) -> list[Part]:
        """The absorbed parts, once it is sure that each is there, or was written anew."""
        parts, found = self.published.parts, self.feed.found
        known = {x.path for x in parts}
        rewritten = {x.day for x in found.values() if x.dated and x.path not in known}
        lost = {x.day for x in parts if x.path not in found} - rewritten
        if days := as_ranges(lost - set(self.state.excluded)):
            remedy = " ".join(f"--exclude {x}" for x in days)
            raise InputError(
                "--refit needs all that the model has absorbed, and the input of "
                f"{', '.join(days)} is gone; restore it, or do without it by adding {remedy}"
            )
        return parts

    def _offers(self, path: str, absorbed: list[Part], marks: list[Part]) -> list[Part]:
        """The spans of one file that are not absorbed. Those seen before keep their day."""
        rows, whole, excluded = self.feed.rows[path], self.feed.found[path], self.state.excluded
        if whole.dated and whole.day in excluded:
            return []
        if not absorbed and len(marks) < 2 and not self.feed.grows(path):
            return [_with(whole, day=marks[0].day) if marks else whole]
        if not rows.still_hold(absorbed, self.ledger.tails.get(path)):
            for part in absorbed:
                if part.day not in excluded and not rows.still_hold([part]):
                    raise _changed(part.day, f"{_named(part)} has been rewritten")
        self._verified.add(path)
        count, spans = rows.count([*absorbed, *marks]), list(absorbed)
        for mark in marks:
            if mark.start < min(mark.stop, count) and not any(map(mark.overlaps, spans)):
                spans.append(
                    _with(whole, day=mark.day, start=mark.start, stop=min(mark.stop, count))
                )
        offers, top = spans[len(absorbed) :], 0
        for start, stop in [*sorted((x.start, x.stop) for x in spans), (count, count)]:
            if top < min(start, count):
                day = whole.day if whole.dated or not top else whole.asked
                offers.append(_with(whole, day=day, start=top, stop=min(start, count)))
            top = stop
        return offers

    def _unheld(self, offers: list[Part]) -> list[Part]:
        """Without what a rollback undid, unless that has changed since."""
        days, rows = {x.day for x in offers}, self.feed.rows
        held = [x for x in self.state.held if x.day in days]
        intact = [x for x in held if x.path in rows and rows[x.path].still_hold([x])]
        whole_days = {x.day for x in held if x.dated} - {x.day for x in held if x not in intact}
        loose = [x for x in intact if not x.dated]
        kept = [x for x in offers if x.day in whole_days or any(map(x.overlaps, loose))]
        for span in as_ranges(x.day for x in kept):
            self.notes.append(f"{span} is held back by a rollback; --release {span} lets it in")
        return [x for x in offers if x not in kept]

    def _additions(self, parts: list[Part]) -> list[str]:
        """A new name in a day that is absorbed may be the same rows again."""
        day, added = parts[0].day, [x for x in parts if x.dated and not x.start]
        old = [x for x in self.ledger.parts if x.dated and x.day == day]
        if not (added and old):
            return []
        if gone := [x for x in old if x.path not in self.feed.found]:
            raise _changed(day, f"{gone[0].path} has given way to {added[0].path}")
        return [str(_changed(day, f"{added[0].path} has appeared beside {old[0].path}"))]

    def _remember(self, parts: Iterable[Part]) -> None:
        for part in (x for x in parts if not x.dated and not any(map(x.overlaps, self.state.held))):
            self.state.waiting = [*(x for x in self.state.waiting if not x.overlaps(part)), part]

    def _seen_anew(self, part: Part) -> Part:
        if part.path not in self._verified:
            return part
        rows = self.feed.rows[part.path]
        if (signature := rows.file.listing.signature) == part.signature:
            return part
        return _with(part, signature=signature, file_rows=len(rows.matrix))


def _changed(day: date, how: str) -> InputError:
    return InputError(
        f"{day} has changed since the model absorbed it: {how}. To take it in again, roll back to "
        f"before that day or use --refit; to keep the model as it is, use --exclude {day}"
    )


def _named(part: Part) -> str:
    whole = part.start == 0 and part.stop == part.file_rows
    return part.path if whole else f"{part.path} (rows {part.start}-{part.stop - 1})"


def _with(part: Part, **changes: Any) -> Part:
    return part.model_copy(update=changes)


def _by_path(parts: Iterable[Part]) -> defaultdict[str, list[Part]]:
    groups = defaultdict(list)
    for part in parts:
        groups[part.path].append(part)
    return groups
