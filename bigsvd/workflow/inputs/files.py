"""The files that a stage reads, as they were when the run began."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from pathlib import Path

from bigsvd.errors import InputError
from bigsvd.io.inputs import expand
from bigsvd.workflow.inputs.listing import Listing, listing_of
from bigsvd.workflow.spec.pipeline import Pipeline
from bigsvd.workflow.spec.stage import Input, Stage


@dataclass(frozen=True)
class File:
    """A file, or a zarr store."""

    url: str
    label: str
    listing: Listing
    stage: Stage = field(compare=False)

    def relisted(self) -> File:
        return replace(self, listing=listing_of(self.url, self.stage.storage_options))

    def changed_meanwhile(self) -> InputError:
        return InputError(
            f"{self.label} changed while it was being read, so nothing was published; run again "
            "once it is whole, and let ready: name a file that says so"
        )


def list_files(pipeline: Pipeline, stage: Stage, source: Input) -> list[File]:
    options = stage.storage_options
    urls = expand(source.pattern, options)
    return [File(x, pipeline.label(x, source), listing_of(x, options), stage) for x in urls]


def refuse_overlap(pipeline: Pipeline) -> None:
    """A run must not read what it writes or removes."""
    output = _real(pipeline.settings.output)
    for stage in pipeline.stages.values():
        for key, sources in stage.paths.items():
            for source in sources:
                if _may_meet(_real(source.pattern), output):
                    fault = f"it overlaps the output, {pipeline.settings.output}; move one of them"
                    keys = ("stages", stage.name, key)
                    raise pipeline.document.error(keys, fault)


def _may_meet(pattern: Path, folder: Path) -> bool:
    """Whether a match could be inside ``folder``, or hold it."""
    for step, name in zip(pattern.parts, folder.parts, strict=False):
        if step == "**":
            return True
        if step != name and not Path(name).match(step):
            return False
    return True


def _real(url: str) -> Path:
    return Path(url) if "://" in url else Path(url).resolve()
