"""Removes old generations and records, and nothing that bigsvd did not write."""

import re
from datetime import timedelta

from bigsvd.errors import BigSVDError
from bigsvd.workflow.output.folder import MANIFEST, RUN_ID, Output, in_result
from bigsvd.workflow.output.store import POINTER
from bigsvd.workflow.records import Generation, now

GRACE = timedelta(days=1)
"""How long a reader may go on with a generation that has been replaced."""
MIN_SERVED = timedelta(hours=1)
"""A generation that was the latest for less than this gets no grace, or backfills would pile up."""
RECORDS = 100
"""How many runs keep their record and their log."""


def prune(
    output: Output, keep: int, grace: timedelta = GRACE, min_served: timedelta = MIN_SERVED
) -> list[str]:
    """Keep the newest ``keep`` good generations. Return the IDs of those that were removed."""
    output.reload()
    if output.state.settled != output.current_id:  # a run is publishing, or was stopped at that
        return []
    kept = _kept(output, keep, grace, min_served)
    output.require_latest()
    results = (result for x in kept for result in x.results.values())
    needed = {key for result in results for key in result.files.values()}
    gone = []
    for generation in list(output.generations.values()):
        if not any(generation is x for x in kept):
            gone += [] if generation.expired else [generation.id]
            _remove(output, generation, needed)
    for name in output.store.names("generations"):  # a run may have died writing its manifest
        overtaken = name < (output.current_id or "")
        if RUN_ID.fullmatch(name) and overtaken and name not in output.generations:
            output.store.remove(f"generations/{name}", lambda x: x.startswith(f".{MANIFEST}."))
    if gone:
        served = output.state.served.items()
        output.state.served = {x: span for x, span in served if x not in gone}
        output.save_state()
    for run in output.run_ids()[:-RECORDS]:
        for suffix in (".log", ".json"):
            output.store.remove(f"runs/{run}{suffix}", in_result)
    return gone


def _kept(output: Output, keep: int, grace: timedelta, min_served: timedelta) -> list[Generation]:
    """Return the generations to spare, which include the last failed one and the last trial."""
    served, unpublished = output.state.served, output.unpublished()
    good = [x for x in output.generations.values() if x.id in served and not x.expired]

    def may_be_read(generation: Generation) -> bool:
        start, end = served[generation.id]
        return end is None or (now() - end < grace and end - start >= min_served)

    def may_be_published(generation: Generation) -> bool:
        # A run that recorded no end may be alive, on a node that our lock does not reach.
        run = output.run(generation.id) if generation.parent == output.current_id else None
        return run is not None and run.finished is None and now() - run.started < grace

    return [
        *output.lineage(output.current)[:2],
        *good[-keep:],
        *filter(may_be_read, good),
        *filter(may_be_published, unpublished),
        *[x for x in unpublished if not x.complete][:1],
        *[x for x in unpublished if x.complete][:1],
    ]


def _remove(output: Output, generation: Generation, needed: set[str]) -> None:
    """Remove a generation, except for the keys in ``needed``, which later ones share on S3."""
    folder = generation.folder
    names = [*generation.claimed, ".partitions", ".replaced", POINTER]
    spared = {key.split("/")[2] for key in needed if key.startswith(f"{folder}/")}
    going = "|".join(re.escape(name) for name in names if name not in spared)
    pattern = re.compile(rf"({going})|\.({going}|{re.escape(MANIFEST)})\.(.*\.)?partial")

    def ours(path: str) -> bool:
        top, _, below = path.partition("/")
        return bool(pattern.fullmatch(top)) and (top.startswith(".") or in_result(below))

    if not generation.expired:
        generation.expired = True
        try:
            output.save(generation)
        except BigSVDError:  # a full disk, which is when this is needed most
            output.store.remove(folder, ours)
            output.save(generation)
    output.store.remove(folder, ours)
    if not spared:
        output.store.remove(folder, lambda path: path == MANIFEST)
        del output.generations[generation.id]
