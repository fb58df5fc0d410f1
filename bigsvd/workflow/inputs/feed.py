"""The input of a pipeline that updates its models: its files, and the day of each."""

from __future__ import annotations

import re
from dataclasses import replace
from datetime import date

from bigsvd.errors import InputError
from bigsvd.io.paths import DataPath
from bigsvd.matrix import Matrix, as_matrix
from bigsvd.workflow.inputs.files import File, list_files
from bigsvd.workflow.inputs.rows import Rows, sliced
from bigsvd.workflow.records import Part
from bigsvd.workflow.spec.days import day_in
from bigsvd.workflow.spec.pipeline import Pipeline
from bigsvd.workflow.spec.stage import Input, Stage


class Feed:
    def __init__(self, pipeline: Pipeline, stage: Stage) -> None:
        self.pipeline, self.stage = pipeline, stage
        self.rows: dict[str, Rows] = {}
        self.found: dict[str, Part] = {}
        """Each file as if it were new, with the day that it would then belong to."""

    @property
    def templated(self) -> bool:
        """Whether its path has ``{date}`` in it, so that a run sees only its own day."""
        return any(source.dated for source in self.stage.paths[self.stage.data_parameter])

    def look(self, day: date, may_be_gone: bool) -> list[str]:
        """List the files that a run on ``day`` sees. Returns what was not there."""
        pipeline = self.pipeline if day == self.pipeline.day else self.pipeline.on(day)
        absent = []
        for source in pipeline.stages[self.stage.name].paths[self.stage.data_parameter]:
            try:
                files = list_files(pipeline, self.stage, source)
            except InputError as error:
                if not (may_be_gone and self._holds_many(source)):
                    raise
                absent.append(str(error))
                continue
            for file in (x for x in files if x.label not in self.found):
                self.rows[file.label] = Rows(file)
                self.found[file.label] = _as_new(file, source, day)
        return absent

    def grows(self, path: str) -> bool:
        """Whether it is a zarr store to which each day's rows are appended."""
        return self.rows[path].file.listing.is_store and not self.found[path].dated

    def matrix(self, parts: list[Part], reader: Stage) -> Matrix:
        pieces = []
        for part in parts:
            if part.path not in self.rows:
                self.look(part.asked, may_be_gone=True)
            if (rows := self.rows.get(part.path)) is None:
                raise InputError(f"{part.path} is gone, so {part.day} cannot be worked on again")
            if reader is not self.stage:
                rows = Rows(replace(rows.file, stage=reader))
            pieces.append(sliced(rows.matrix, part.start, part.stop or len(rows.matrix)))
        return pieces[0] if len(pieces) == 1 else as_matrix(pieces)

    def recheck(self, parts: list[Part]) -> None:
        """Rows may be appended during a run, but those that it read must not change."""
        for path in {part.path for part in parts} & self.rows.keys():
            file = self.rows[path].file
            now, read = file.relisted(), [x for x in parts if x.path == path]
            if now != file and not (now.listing.entries and Rows(now).still_hold(read)):
                raise file.changed_meanwhile()

    def _holds_many(self, source: Input) -> bool:
        """Old files may expire from a folder, but a feed's one file or store may not vanish."""
        place = DataPath.at(source.pattern, self.stage.storage_options)
        return source.dated or bool(re.search(r"[*?\[]", source.pattern)) or place.exists()


def _as_new(file: File, source: Input, asked: date) -> Part:
    named = day_in(file.url.removeprefix(source.root))
    if file.listing.is_store:  # one whose name has no day, or is fixed, may grow for many days
        dated = bool(named) and file.url != source.fixed
    else:
        dated = bool(named) or source.dated
    signature = file.listing.signature
    return Part(day=named or asked, path=file.label, signature=signature, asked=asked, dated=dated)
