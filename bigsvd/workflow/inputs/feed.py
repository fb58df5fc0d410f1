"""Lists the files from which ``update`` stages take rows, and follows those that have moved."""

import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from datetime import date, timedelta
from posixpath import basename

import numpy as np

from bigsvd.errors import InputError
from bigsvd.io.formats import extension
from bigsvd.paths import DataPath
from bigsvd.workflow.inputs.endings import ends_its_last_line, is_cut_short
from bigsvd.workflow.inputs.files import InputFile, list_files, midnight
from bigsvd.workflow.inputs.hashing import times_of
from bigsvd.workflow.inputs.night import by_path
from bigsvd.workflow.records import Part
from bigsvd.workflow.spec.days import day_in
from bigsvd.workflow.spec.pipeline import Pipeline
from bigsvd.workflow.spec.stage import Stage
from bigsvd.workflow.spec.templates import PathPattern

_WITNESSES = 5
"""How many other files are asked whether this source ends its last lines."""
NOT_DATA = re.compile(
    r"(?i)(.*\.(md5|sha\d+|crc|sig|done|ok|ready|lock|log|md|(file)?part|partial|crdownload|te?mp"
    r"|bak)|.*~|~\$.*|readme.*|thumbs\.db|desktop\.ini)"
)
"""Checksums, markers, notes and files in transit, which deliveries leave among the data."""


class Feed:
    """The files of ``stage`` that have been listed so far, by their labels."""

    def __init__(self, pipeline: Pipeline, stage: Stage, keyed: bool) -> None:
        self.pipeline, self.stage, self.keyed = pipeline, stage, keyed
        self.one_day_only = any(path.dated for path in stage.data_paths)
        """Whether the path has ``{date}``, so that a listing shows only that day's files."""
        self.files: dict[str, InputFile] = {}
        self.whole: dict[str, Part] = {}
        """Each file as one new part, with the day that it would then belong to."""
        self._listed: set[date] = set()

    def look(self, day: date, may_be_gone: bool = True) -> list[str]:
        """Add the files that a run on ``day`` sees. Return a message for each path with none."""
        day = day if self.one_day_only else self.pipeline.day
        if day in self._listed:
            return []
        self._listed.add(day)
        pipeline, absent = self.pipeline if day == self.pipeline.day else self.pipeline.on(day), []
        for path in pipeline.stages[self.stage.name].data_paths:
            try:
                files = list_files(path, self.stage, pipeline.secrets, nightly=True)
            except InputError as error:
                if not (may_be_gone and self._may_be_empty(path)):
                    raise
                absent.append(str(error))
                continue
            files = [
                x for x in files if x.url == path.fixed or not NOT_DATA.fullmatch(basename(x.url))
            ]
            labels = {file.label for file in files}
            for file in (x for x in files if x.label not in self.files):
                if (plain := _uncompressed(file.label)) != file.label and plain in labels:
                    continue  # gzip is at work on that file, or was told to keep it
                self.whole[file.label] = part = _as_part(file, path, day)
                keyed = self.keyed and file.url != path.fixed
                self.files[file.label] = replace(file, keyed=keyed, day=part.day)
        return absent

    def grows(self, path: str) -> bool:
        """Return whether ``path`` is a zarr store to which each day's rows are appended."""
        return self.files[path].listing.is_store and not self.whole[path].dated

    def day_of(self, path: str) -> date:
        """Return a new file's day. Among dated files, one with no date has that of its rows."""
        file, whole = self.files[path], self.whole[path]
        if whole.dated or not any(x.dated for x in self.whole.values()):
            return whole.day
        with suppress(InputError):  # its own night will say that it cannot be read
            times = times_of(file.matrix.data.rows, [], midnight(whole.day))
            if (times := times[~np.isnan(times)]).size:
                return whole.day + timedelta((np.median(times) - midnight(whole.day)) // 86_400)
        return whole.day

    def is_cut_short(self, path: str) -> bool:
        file = self.files[path]
        return not file.listing.is_store and is_cut_short(file.path, lambda: self._ends_lines(path))

    def moves(self, known: list[Part]) -> dict[str, str]:
        """Return the new label of each file of ``known`` that was moved, renamed or compressed."""
        parts, moves = by_path(known), {}
        gone: dict[date | None, list[str]] = defaultdict(list)
        for path in (x for x in parts if x not in self.files):
            gone[parts[path][0].day if parts[path][0].dated else None].append(path)
        for label in (x for x in self.files if x not in parts):
            whole, name = self.whole[label], basename(_uncompressed(label))
            candidates = gone[whole.day if whole.dated else None]
            candidates.sort(key=lambda x: basename(_uncompressed(x)) != name)
            same = (x for x in candidates if self._is_same(label, parts[x], len(candidates) == 1))
            if old := next(same, None):
                candidates.remove(old)
                moves[old] = label
        return moves

    def _is_same(self, label: str, parts: list[Part], alone: bool) -> bool:
        """Say whether the file ``label`` is the one that held ``parts``.

        It may have grown, if that file used to, or is ``alone`` in being gone.
        """
        file, first = self.files[label], parts[0]
        with suppress(InputError):  # its own night will say that it cannot be read
            if alone or len(parts) > 1 or first.stop == len(file.matrix):
                return any(file.still_has([x.replace(signature="")]) for x in parts[:2])
        return False

    def _ends_lines(self, path: str) -> bool:
        """Say whether the newest files other than ``path`` mostly end their last line."""
        feed = self
        if self.one_day_only and len(self.files) == 1:
            feed = Feed(self.pipeline, self.stage, self.keyed)
            feed.look(self.pipeline.day - timedelta(1))
        others = sorted((x for x in feed.whole if x != path), key=lambda x: feed.whole[x].day)
        endings = [ends_its_last_line(feed.files[x].path) for x in others[-_WITNESSES:]]
        return 2 * sum(endings) >= max(len(endings), 1)

    def _may_be_empty(self, path: PathPattern) -> bool:
        """Old files may expire from a folder or a glob, but a lone file or store may not vanish."""
        if path.dated or re.search(r"[*?\[]", path.pattern):
            return True
        return DataPath.at(path.pattern, self.stage.storage_options).exists()


def _uncompressed(label: str) -> str:
    return label.rpartition(".")[0] if extension(label)[1] else label


def _as_part(file: InputFile, path: PathPattern, asked: date) -> Part:
    """Return a whole file as a part. Its day is the date in its path, or else the run's."""
    named = day_in(file.url.removeprefix(path.root))
    if file.listing.is_store:  # one whose name has no day, or is fixed, may grow for many days
        dated = bool(named) and file.url != path.fixed
    else:
        dated = bool(named) or path.dated
    signature = file.listing.signature
    return Part(day=named or asked, path=file.label, signature=signature, asked=asked, dated=dated)
