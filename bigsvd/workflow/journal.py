"""Writes the record and the log of one run to ``runs/``, with no secret in either."""

import logging
import platform
import shlex
import signal
import socket
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta
from functools import cache
from importlib.metadata import version

from bigsvd.errors import BigSVDError, CheckError, DeadlineError, log
from bigsvd.execution.resources import format_bytes
from bigsvd.workflow.output.folder import Output
from bigsvd.workflow.records import Failure, Generation, Run, RunStatus, StageRecord, now
from bigsvd.workflow.request import Request
from bigsvd.workflow.spec.checks import FailedCheck
from bigsvd.workflow.stopping import Overdue

_ID = "%Y%m%dT%H%M%S.%fZ"


class Journal:
    """Holds a run's ``record`` and the lines of its log. Only ``save`` stores them."""

    def __init__(self, request: Request, output: Output) -> None:
        pipeline = request.pipeline
        self.secrets, self.output, self.request = pipeline.secrets, output, request
        self.lines: list[str] = []
        self._flags: tuple[str, list[str]] | None = None
        run = _next_id(output)
        self.record = Run(
            id=run,
            pipeline=output.name,
            day=pipeline.day,
            status="running",
            started=now(),
            command=self._command(with_date=bool(request.days) or pipeline.is_dated),
            host=socket.gethostname(),
            versions=_versions(),
            params=pipeline.params,
            stages={
                name: StageRecord(use=stage.use, parameters=stage.shown)
                for name, stage in pipeline.stages.items()
            },
            log=self.secrets.hide(output.store.url_of(f"runs/{run}.log")),
        )

    @contextmanager
    def recording(self) -> Iterator[None]:
        """Copy bigsvd's log while inside, and record any error that ends the run."""
        log.addFilter(self._copy)
        try:
            for last in (x for x in self.output.runs(1) if x.status == "running"):
                self.output.store.write(f"runs/{last.id}.json", last.as_killed().encode())
            self.save()
            yield
        except BaseException as error:
            if self.record.status != "running":  # it was stopped only once it had finished
                raise
            if (shown := self._fail(error)) is error:
                raise
            raise shown from (None if self.secrets.masks else error)
        finally:
            log.removeFilter(self._copy)

    def say(self, text: str) -> None:
        """Log progress. It reaches the run's own log whatever the logger's level is."""
        if log.isEnabledFor(logging.INFO):
            log.info("%s", text)
        else:
            self._write("INFO", text)

    def note(self, text: str, routine: bool = False) -> None:
        """Keep ``text`` in the record, and log it: as progress if ``routine``, or as a warning."""
        self.record.notes.append(self.secrets.hide(text))
        if routine:
            self.say(text)
        else:
            log.warning("%s", text)

    def warn(self, text: str) -> None:
        """Note a failed check that does not stop the run."""
        self.record.warnings.append(self.secrets.hide(text))
        self.note(text)

    def suggest(self, needed: str, others: list[str]) -> None:
        """Give the flags that the next run needs, and those that would go on without a repair."""
        self._flags = needed, others
        if not self.request.days and any(x > self.record.day for x in self.record.new_days):
            self.record.command = self._command(with_date=False)  # or that day would only wait

    def finish(self, status: RunStatus, generation: Generation | None) -> None:
        """Record that the run has ended well, with its results in ``generation``."""
        self.record.status, self.record.finished = status, now()
        if generation:
            url = self.output.store.url_of(generation.folder if status == "trial" else "latest")
            self.record.generation, self.record.results = generation.id, self.secrets.hide(url)
        self.save()

    def save(self) -> None:
        key = f"runs/{self.record.id}"
        self.output.store.write(f"{key}.json", self.record.encode())
        text = "".join(self.lines).encode(errors="backslashreplace")
        self.output.store.write(f"{key}.log", text)

    def _command(self, with_date: bool) -> str:
        """Return the shell command that repeats this run."""
        request = self.request
        flags = f" --date {request.pipeline.day}" if with_date else ""
        flags += " --refit" if request.refit else ""
        flags += "" if request.publish else " --no-publish"
        return str(self.secrets.hide(request.command + flags))

    def _copy(self, entry: logging.LogRecord) -> bool:
        entry.msg, entry.args = self.secrets.hide(entry.getMessage()), ()
        self._write(entry.levelname, entry.msg)
        return True

    def _write(self, level: str, text: str) -> None:
        self.lines.append(f"{now():%Y-%m-%dT%H:%M:%SZ} {level} {self.secrets.hide(text)}\n")

    def _fail(self, error: BaseException) -> BaseException:
        """Record ``error``, and return it in the form that the caller should see."""
        record, shown = self.record, self._presentable(error)
        if isinstance(shown, BigSVDError):
            record.status, message, code = "failed", self.secrets.hide(str(shown)), shown.exit_code
        else:
            number = signal.SIGINT if isinstance(error, KeyboardInterrupt) else signal.SIGTERM
            record.status, message, code = "cancelled", f"cancelled by {number.name}", 128 + number
        if not isinstance(error, BigSVDError) and isinstance(error, Exception):
            self._write("ERROR", "".join(traceback.format_exception(error)).rstrip())
        self._write("ERROR", message)
        figures = vars(error) if isinstance(error, FailedCheck) else {}
        needed, others = self._flags or (
            getattr(error, "flags", ""),
            ["--accept"] * (code == CheckError.exit_code),
        )
        record.failure = Failure(
            message=message,
            exit_code=code,
            next_command=f"{record.command} {self._memory(error) or needed}".rstrip(),
            other_commands=[f"{record.command} {flags}" for flags in others],
            stage=record.running,
            **figures,
        )
        if record.running:
            stage = record.stages[record.running]
            stage.status, stage.reason = "failed", message
        record.running, record.finished = None, now()
        with suppress(BigSVDError):  # a full disk must not hide the first error
            self.save()
        return shown

    def _presentable(self, error: BaseException) -> BaseException:
        """Turn any error into a ``BigSVDError``, but leave Ctrl-C and SIGTERM as they are."""
        if isinstance(error, Overdue):
            seconds = f"{self.request.deadline.seconds:g} s"
            return DeadlineError(f"the run passed its deadline of {seconds}; run again to resume")
        own_exit = isinstance(error, SystemExit) and error.code != 128 + signal.SIGTERM
        if isinstance(error, BigSVDError) or not (isinstance(error, Exception) or own_exit):
            return error
        what = " ".join(f"{type(error).__name__}: {error}".split())
        where = f"stage {self.record.running}" if self.record.running else "the run"
        return BigSVDError(f"{where} raised {what}; see {self.record.log}")

    def _memory(self, error: BaseException) -> str:
        """Return the flag that gives the next run enough memory, if ``error`` is a lack of it."""
        if not (needed := getattr(error, "needed", 0)):
            return ""
        key = f"{self.record.running}.memory" if self.record.running else "memory"
        return f"--set {shlex.quote(key)}={format_bytes(needed)}"


def _next_id(output: Output) -> str:
    """Return the time as an ID, later than any other run's even if a clock was set back."""
    moment = now().replace(tzinfo=None)
    for last in output.run_ids()[-1:]:
        moment = max(moment, datetime.strptime(last, _ID) + timedelta(microseconds=1))
    return moment.strftime(_ID)


@cache
def _versions() -> dict[str, str]:
    packages = ("bigsvd", "numpy", "scipy", "zarr", "dask")
    return {"python": platform.python_version(), **{name: version(name) for name in packages}}
