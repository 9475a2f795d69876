"""A source partition whose time comes from the apps that write its topic."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import msgspec

from thalweg.broker.interface import Partition
from thalweg.core.batch import Batch
from thalweg.core.errors import BadRecordError, ThalwegError
from thalweg.core.headers import changed
from thalweg.core.time import END_OF_TIME, NO_TIME
from thalweg.core.watermarks import NO_WATERMARK, Watermark, WatermarkStatus, WatermarkTracker
from thalweg.operators.plan import Step
from thalweg.runtime.deployment.topics import watermarks_topic
from thalweg.runtime.formats.progress import InputProgress
from thalweg.runtime.formats.publications import TIME_HEADER, has_time_headers, read_time_header
from thalweg.runtime.memory import BatchSizer
from thalweg.runtime.slot.decoding import raw_batch
from thalweg.runtime.slot.followed import FollowedApp, as_active
from thalweg.runtime.slot.inputs import SourceInput
from thalweg.runtime.slot.services import Services

log = logging.getLogger("thalweg")


class FollowingInput(SourceInput):
    """Takes its watermark from the writers' slots, as a repartition topic does, once it has read all that came before.

    Its records move no watermark. Whether one is late was settled by its writer, and is in its headers, so the results
    do not depend on which of the published watermarks this input happens to see.
    """

    def __init__(
        self, step: Step, partition: Partition, saved: InputProgress, services: Services, sizer: BatchSizer
    ) -> None:
        super().__init__(step, partition, saved, services, sizer)
        self._apps = [services.followed[name] for name in self.source.follow]
        self._origins = {name: origin for name, origin in saved.origins.items() if name in self.source.follow}
        self._known = len(services.layout.partitions(step))
        idle_after = self.source.idle_after or 0
        self._tracker = WatermarkTracker(NO_WATERMARK, NO_TIME, idle_after, [0], services.clock, drifts=False)
        self._senders: list[Watermark] = []
        self._senders_as_of: list[int] = []

    @property
    def held(self) -> bool:
        """After a writer's reset, its topic gets old results again, which must not be taken for new ones."""
        return super().held or any(self._origins.get(app.name, app.origin) != app.origin for app in self._apps)

    def idle_at(self) -> None:
        """Only its writers can say that it is idle."""

    def watermarks(self) -> Sequence[Watermark]:
        if not self._ended:
            self._follow()
        return super().watermarks()

    def progress(self) -> InputProgress:
        return msgspec.structs.replace(super().progress(), origins=dict(self._origins))

    def _follow(self) -> None:
        for app in self._apps:
            self._check_origin(app)
        if (as_of := [self.offset, *(app.changes for app in self._apps)]) != self._senders_as_of:
            of_apps = (app.watermarks(self.partition, self.offset, self._known) for app in self._apps)
            self._senders, self._senders_as_of = [each for watermarks in of_apps for each in watermarks], as_of
        waits_for_all = self.source.idle_after is None or self._services.followed.draining
        self._tracker.follow(as_active(self._senders) if waits_for_all else self._senders, self._services.clock.now())
        self.advance(self._tracker.time)
        self.status = WatermarkStatus.ACTIVE if self.pending else self._tracker.status

    def _check_origin(self, app: FollowedApp) -> None:
        if self._origins.get(app.name, app.origin) != app.origin:
            if app.origin is None and app.absent_for < self._services.tuning.missing_patience:
                return
            name, can_go_on = watermarks_topic(app.name), self.watermark < END_OF_TIME
            if not (can_go_on and name in self._services.settings.accepted_changes):
                otherwise = f". To go on, though repeated results are then late or count twice: --accept-change {name}"
                raise ThalwegError(
                    f"{self.step.label} follows the app {app.name!r}, whose watermarks are gone or have begun again, "
                    f"as after a reset. Run `thalweg reset` on this app too{otherwise if can_go_on else ''}"
                )
            log.warning("%s goes on, although the app %r was reset", self.step.label, app.name)
            del self._origins[app.name]
        if app.origin is not None:
            self._origins[app.name] = app.origin

    def _watermarked(self, rows: Batch, times: list[int]) -> Batch:
        if not (rows.headers and has_time_headers(rows)):
            return rows
        times, watermarks, headers, bad = list(rows.times), list(rows.source_watermarks), list(rows.headers), []
        for row, own in enumerate(rows.headers):
            if own and TIME_HEADER in own:
                try:
                    times[row], watermarks[row] = read_time_header(own[TIME_HEADER])
                except BadRecordError as error:
                    as_read = raw_batch(self.pending[0], 0, len(self.pending[0].offsets))
                    self._services.errors.reject(self.step, rows, row, error, as_read)
                    bad.append(row)
                headers[row] = changed(own, {TIME_HEADER: None})
        rows = replace(rows, times=times, source_watermarks=watermarks, headers=headers if any(headers) else None)
        return rows.without(bad) if bad else rows
