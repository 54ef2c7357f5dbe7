"""The disk limit: when growth has passed it, whose doing that was, and whom to end."""

from collections.abc import Container

from bashward.config import format_size
from bashward.local.limits.calls import CallTracker
from bashward.local.limits.procfs import Procfs, Task, group_jobs
from bashward.workspace.usage.meter import DiskMeter

_SLACK_BYTES = 1 << 20
"""What may still be written once the limit is passed, so that cleaning up can write an index or a log."""
_SHARE_OF_BLAME = 0.1
_FILL_BYTES_A_SECOND = 2 << 30
_WALK_POLL_SECONDS = 0.01
_QUEUE_POLL_SECONDS = 0.25
_KILLED_FOR_SIZE = "File size limit exceeded"
_TOO_LARGE = ("File too large", "file too large")

_Written = dict[tuple[int, int], tuple[int, int]]
"""`Procfs.written` of each process, by its id and birth."""


class DiskLimit:
    def __init__(
        self, limit: int, meter: DiskMeter, procfs: Procfs, shell_pids: Container[int], calls: CallTracker
    ) -> None:
        self._limit = limit
        self._meter = meter
        self._procfs = procfs
        self._spared = shell_pids
        self._calls = calls
        self._ceiling = limit
        self._growth = 0
        self._within_phase = -1
        """The last phase in which growth was known to be within the ceiling."""
        self._walk_phase = -1
        self._dying_phase: int | None = None
        """A call that was stopped, until a walk made after it has found its last writes."""
        self._before_this_walk: _Written = {}
        self._before_last_walk: _Written = {}
        """Blame counts from here, since the last walk may have missed what was written while it went on."""
        self._just_killed = False
        """Background jobs were killed after the last walk, so the next one will find their last writes."""
        self._unexplained = 0
        self._told = (-1, 0)
        """A phase, and the growth that it was told of. The last writes of a dying command are no news."""
        self._suspect = False
        self.measured_from = 0.0
        """When the last walk to have ended began."""
        self._walk_from = 0.0

    @property
    def unsettled(self) -> bool:
        """Whether it must be looked at again even if nothing runs."""
        return self._urgent or self._meter.walking or not self._meter.has_baseline

    @property
    def _urgent(self) -> bool:
        return self._suspect or self._just_killed

    def before_call(self) -> None:
        if self._meter.bound() <= self._ceiling:
            self._seems_within(self._calls.sequence)

    def worth_waiting_for(self) -> bool:
        """Whether the call that just ended may have passed the limit, and a walk would soon tell."""
        return self._meter.bound() > self._ceiling and self._meter.answers_quickly

    def after_call(self, failed: bool, tail: str) -> None:
        if _KILLED_FOR_SIZE in tail or (failed and any(sign in tail for sign in _TOO_LARGE)):
            notice = f"the disk limit of {format_size(self._limit)} is also the most that one file may hold"
            self._calls.tell("disk", notice, bytes=self._limit, file=True)

    def poll(self, pids: list[int], now: float) -> float:
        """Returns how long the next look can wait."""
        sequence = self._calls.sequence
        bound = self._meter.update()
        self._suspect = bound > self._ceiling
        if not self._suspect:
            self._seems_within(sequence)
        named = self._walk(sequence, now)
        if named is not None:
            growth = named + self._procfs.deleted_files(pids, self._meter.devices)
            self._meter.settle(growth)
            self._judge(growth)
            self.measured_from = self._walk_from
            bound = self._meter.update()
            self._suspect = bound > self._ceiling
        if self._meter.walking:
            return _WALK_POLL_SECONDS if self._urgent else _QUEUE_POLL_SECONDS / 5
        return 0 if self._just_killed else (self._ceiling - bound) / _FILL_BYTES_A_SECOND

    def _seems_within(self, sequence: int) -> None:
        # What others delete can hide a stopped call's last writes, which would be laid on the clean-up.
        if self._dying_phase is None:
            self._within_phase = max(sequence, self._within_phase)

    def _walk(self, sequence: int, now: float) -> int | None:
        if not self._meter.walking:
            if not self._meter.due(urgent=self._urgent):
                return None
            self._walk_phase, self._walk_from = sequence, now
            self._before_this_walk = self._written(self._jobs())
        return self._meter.measure(urgent=self._urgent)

    def _judge(self, growth: int) -> None:
        passed, added = growth > self._ceiling, growth - self._growth
        self._growth = growth
        if growth <= self._limit:
            self._ceiling, self._unexplained = self._limit, 0
        else:
            self._ceiling = growth + _SLACK_BYTES if passed else min(self._ceiling, growth + _SLACK_BYTES)
        if self._dying_phase is not None and self._walk_phase > self._dying_phase:
            self._dying_phase = None
        excused, self._just_killed = self._just_killed, False
        if passed:
            self._end_writers(max(added, 1) * _SHARE_OF_BLAME, excused)
        self._before_last_walk = self._before_this_walk
        self._within_phase = max(self._walk_phase, self._within_phase)

    def _jobs(self) -> list[list[Task]]:
        return group_jobs(self._procfs.tasks(self._procfs.pids()), self._spared)

    def _written(self, jobs: list[list[Task]]) -> _Written:
        # Children first: the count of one that is reaped meanwhile moves to its parent.
        return {(task.pid, task.born): self._procfs.written(task.pid) for job in jobs for task in job[::-1]}

    def _writes_since_last_walk(self, jobs: list[list[Task]]) -> list[tuple[int, int]]:
        before, now = self._before_last_walk, self._written(jobs)
        totals = []
        for job in jobs:
            to_disk = to_anything = 0
            for task in job:
                old = before.get((task.pid, task.born), (0, 0))
                new = now[task.pid, task.born]
                to_disk += new[0] - old[0]
                to_anything += new[1] - old[1]
            totals.append((to_disk, to_anything))
        return totals

    def _end_writers(self, share: float, excused: bool) -> None:
        """`excused`: growth that no living job made is put down to the jobs just killed."""
        calls = self._calls
        sequence = calls.sequence
        jobs = self._jobs()
        wrote = self._writes_since_last_walk(jobs)
        writers = [job for job, (to_disk, _) in zip(jobs, wrote, strict=True) if to_disk >= share]
        if excused and not writers:
            return
        # Only then is it sure that no earlier call did it. The one that runs now may be the clean-up.
        within_this_phase = self._within_phase == sequence
        if not writers and within_this_phase and (not calls.running or calls.stopped_call == sequence):
            # The kernel counts no disk writes on a tmpfs, nor for `fallocate`. But the user, too, may be
            # writing to the workspace, so idle jobs go only when it happens again.
            writers = [job for job, (_, to_anything) in zip(jobs, wrote, strict=True) if to_anything >= share]
            self._unexplained += not writers
            if not writers and self._unexplained > 1:
                writers = jobs
        tags = {self._procfs.tag(pid) for pid in self._procfs.pids() if pid in self._spared}
        # A job with no tag has ended since it was listed.
        tagged = [(job, tag) for job in writers if (tag := self._procfs.tag(job[0].pid))]
        background = [job for job, tag in tagged if not calls.running or tag not in tags]
        stop = len(background) < len(tagged) or (within_this_phase and not tagged and not excused)
        if stop and calls.running:
            self._dying_phase = sequence
        if self._told[0] != sequence:
            self._told = (sequence, self._growth)
        notice = (
            f"disk limit of {format_size(self._limit)} passed: the workspace, /tmp and home have grown by "
            f"{format_size(self._told[1])}, and what writes more is ended until files are deleted"
        )
        if background:
            notice += f"; {len(background)} background job{'s were' if background[1:] else ' was'} killed"
        calls.tell("disk", notice, stop_call=sequence if stop else -1, bytes=self._limit, growth=self._growth)
        self._just_killed = bool(background)
        for job in writers:
            for task in job:
                self._procfs.kill(task.pid)
