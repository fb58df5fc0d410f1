"""Compares the listed files with the ledger, and says for each day how its rows should change.

Rows are tracked as ``Part``s: ranges of one file, each with a day. A part is absorbed (in the
published ledger), held (by a rollback or ``--hold``), waiting (seen, but not absorbed) or new.
"""

from collections.abc import Iterable
from datetime import date

from bigsvd.errors import InputError
from bigsvd.workflow.inputs.endings import has_no_rows
from bigsvd.workflow.inputs.feed import Feed
from bigsvd.workflow.inputs.files import folder_keys
from bigsvd.workflow.inputs.night import Night, by_day, by_path
from bigsvd.workflow.records import Ledger, Part, State
from bigsvd.workflow.spec.days import as_ranges


class Changes:
    """The differences between a feed and a ledger. It adds to ``state.waiting``.

    The parts in ``distrusted`` are read again even if their files have not changed. With
    ``accept``, an undated file that seems to be cut short is taken as it is.
    """

    def __init__(
        self, feed: Feed, ledger: Ledger, state: State, distrusted: set[Part], accept: bool
    ) -> None:
        self.feed, self.ledger, self.state, self.accept = feed, ledger, state, accept
        self.notes: list[str] = []
        self.altered = {x for x in distrusted if x.path in feed.files}
        """The absorbed parts whose files are there, but no longer give the same rows."""
        self._compared, self._unfinished = set(feed.files), set[str]()
        self._signatures = {x.signature for x in ledger.parts}
        absorbed, seen = by_path(ledger.parts), by_path([*state.held, *state.waiting])
        added = [x for path in feed.files for x in self._compare(path, absorbed[path], seen[path])]
        self.remember(x for x in added if x.day in state.excluded)
        old, new, altered = by_day(ledger.parts), by_day(added), by_day(self.altered)
        self.nights: dict[date, Night] = {}
        """The change to each day that has one, oldest first. No rows have been hashed yet."""
        held = []
        for day in sorted({*new, *altered} - set(state.excluded)):
            changed = [x for x in altered[day] if x.path not in self._unfinished]
            free = self._not_held(day, [*new[day], *changed])
            held += [day] if len(free) < len(new[day]) + len(changed) else []
            if free:
                arrived = [x for x in new[day] if x in free]
                self.nights[day] = self._night(old[day], arrived, len(arrived) < len(free))
        for span in as_ranges(held):
            self.notes.append(f"{span} is held back until it changes; --release {span} lets it in")

    def remember(self, parts: Iterable[Part]) -> None:
        """Note the parts whose path has no date, so that they keep their day if this run fails."""
        for part in (x for x in parts if not x.dated and not x.overlaps(*self.state.held)):
            self.state.waiting = [*(x for x in self.state.waiting if not x.overlaps(part)), part]

    def is_readable(self, part: Part) -> bool:
        """Return whether an absorbed part can be read from its file just as it was."""
        if part.path not in self._compared:  # a path with {date} shows one day at a time
            self.feed.look(part.asked)
            return part.path in self.feed.files and self._still_has([part])
        return part not in self.altered

    def refreshed(self, part: Part) -> Part:
        """Update a part whose file was touched or grew, so that no later run hashes it again."""
        file = self.feed.files[part.path] if part.path in self._compared else None
        if file is None or file.listing.signature == part.signature or part in self.altered:
            return part
        return part.replace(signature=file.listing.signature, file_rows=len(file.matrix))

    def must_wait(self, part: Part) -> bool:
        """Say whether the file of a part is new as it is now, and cut short. If so, note that."""
        if part.signature in self._signatures or not self.feed.is_cut_short(part.path):
            return False
        if part.path not in self._unfinished:
            self.notes.append(
                f"{part.path} is cut short, so it waits; if it is whole, use --accept"
            )
        self._unfinished.add(part.path)
        return True

    def _compare(self, path: str, absorbed: list[Part], seen: list[Part]) -> list[Part]:
        """Note which of a file's ``absorbed`` parts have changed, and return its other rows."""
        file, whole = self.feed.files[path], self.feed.whole[path]
        days = {x.day for x in absorbed or seen} or {whole.day}
        if days <= set(self.state.excluded) and (whole.dated or not (absorbed or seen)):
            self.altered.update(x for x in absorbed if x.signature != whole.signature)
            return [] if whole.dated else [whole]
        if not (absorbed or file.listing.is_store) and has_no_rows(file.path):
            if sum(x.day == whole.day for x in self.feed.whole.values()) == 1:
                self.notes.append(f"{path} has no rows, so it is passed over")
            return []
        if not (whole.dated or self.accept) and self.must_wait(whole):
            self.altered.update(absorbed)
            return []
        if not absorbed and (whole.dated or (len(seen) < 2 and not self.feed.grows(path))):
            return [whole.replace(day=seen[0].day if seen else self.feed.day_of(path))]
        if not self._still_has(absorbed):
            suspects = (
                absorbed if whole.dated else [x for x in absorbed if not self._still_has([x])]
            )
            self.altered.update(suspects)
        if whole.dated:
            return []
        count, found = file.row_count([*absorbed, *seen]), list[Part]()
        for part in seen:  # these keep their day
            stop = min(part.stop, count)
            if part.start < stop and not part.overlaps(*absorbed, *found):
                found.append(whole.replace(day=part.day, start=part.start, stop=stop))
        row = 0  # whatever lies between the known ranges, or after them, is new
        for start, stop in [*sorted((x.start, x.stop) for x in absorbed + found), (count, count)]:
            if row < min(start, count):
                day = whole.day if row == 0 else whole.asked
                found.append(whole.replace(day=day, start=row, stop=min(start, count)))
            row = stop
        return found

    def _still_has(self, parts: list[Part], in_ledger: bool = True) -> bool:
        """Say whether one file has these parts as they were; if it is dated, and nothing more."""
        if not parts:
            return True
        file, first = self.feed.files[parts[0].path], parts[0]
        if not first.digest:  # it was held back before it could be read
            return first.signature == file.listing.signature
        try:
            grown = first.dated and file.row_count(parts) > max(x.stop for x in parts)
            tail = self.ledger.tails.get(first.path) if in_ledger else None
            return not grown and file.still_has(parts, tail)
        except InputError:  # its own night will say that it cannot be read
            return False

    def _not_held(self, day: date, parts: list[Part]) -> list[Part]:
        """Leave out the parts that are held back, unless their rows have changed since."""
        held = [x for x in self.state.held if x.day == day and x.path in self.feed.files]
        intact = [x for x in held if self._still_has([x], in_ledger=False)]
        if (dated := {x.path for x in held if x.dated}) and dated <= {x.path for x in intact}:
            return []
        return [x for x in parts if not x.overlaps(*(y for y in intact if not y.dated))]

    def _night(self, old: list[Part], arrived: list[Part], rewritten: bool) -> Night:
        """Decide whether rows that have ``arrived`` join a day's ``old`` ones, or it is redone.

        A day is redone whole whenever it can be. But files may expire, and so one that is gone
        counts as replaced only if another has taken its place.
        """
        files, dated = self.feed.files, [x for x in arrived if x.dated]
        gone = [x for x in old if x.path not in files]
        places = [folder_keys(x) for x in dated]
        succeeded = [x for x in gone if x.dated and folder_keys(x) in places]
        if not (old and (rewritten or succeeded or (dated and not gone))):
            return Night(arrived, new=True)
        again = dict.fromkeys(self._as_now(x) for x in old if x.path in files)
        parts = [x for x in again if x.dated or x.start < x.stop] + arrived
        objections = []
        if gone and (len(gone) < len(old) or len(succeeded) < len(gone)):
            objections.append(
                f"{gone[0].name} is gone, so {gone[0].day} would be redone without it"
            )
        return Night(parts, old, new=True, failed_checks=objections)

    def _as_now(self, part: Part) -> Part:
        """Return the unread part that holds what has become of an absorbed one."""
        whole = self.feed.whole[part.path]
        if part.dated:
            return whole.replace(day=part.day, asked=part.asked, dated=True)
        rows = self.feed.files[part.path].row_count([part])
        return whole.replace(day=part.day, start=part.start, stop=min(part.stop, rows), dated=False)
