"""What a run shows of its checkpoints: the summary of a task, and a chat's `/diff` and `/undo`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from bashward import BashTool
from bashward.checkpoints import methods
from bashward.checkpoints.outside import checkpoints_of
from bashward.checkpoints.reports import host_may_run
from bashward.checkpoints.restore import Conflict
from bashward.checkpoints.session_checkpoints import OPENING
from bashward.checkpoints.values import Change
from bashward.cli import changes
from bashward.cli.running.json_view import JsonView
from bashward.cli.running.text_view import TextView
from bashward.config import Config
from bashward.errors import BashwardError
from bashward.files.entries import visible
from bashward.tool.base import runner_of

HELP = "/diff shows what has changed, and /undo takes back the last call."
USAGE = "/diff [stat], /undo [all | ID] [force], /checkpoints"
_MOST_LISTED = 20


def undos_since_last_run(workspace: Path, config: Config) -> list[str]:
    """Notices of the undos that the model of a resumed conversation does not know of."""
    try:
        with checkpoints_of(workspace, config) as checkpoints:
            return checkpoints.untold()
    except BashwardError:
        return []


@dataclass(slots=True)
class Review:
    bash: BashTool
    view: JsonView | TextView
    has_news: bool = False
    """There was an undo that the model does not know of."""

    def tell(self, notices: Sequence[str]) -> None:
        runner = runner_of(self.bash)

        async def add(call: object) -> None:
            for notice in notices:
                runner.session.notices.add(notice)

        if notices:
            runner.perform(add)
            self.has_news = True

    def with_news(self, task: str | None) -> str | None:
        """`task`, after the notices of any undo. With no task, the model gets them in its next result."""
        had_news, self.has_news = self.has_news, False
        if task is None or not had_news:
            return task
        runner = runner_of(self.bash)
        notices = runner.perform(lambda call: runner.session.notices.take([]))
        return "".join(f"[{notice}]\n" for notice in notices) + task

    def summary(self) -> tuple[list[Change], list[str]]:
        """All changes so far, and those of them that the host may later run."""
        runner = runner_of(self.bash)
        if not (self.bash.config.checkpoints.enabled and runner.session.sandbox.alive):
            return [], []
        try:
            delta = runner.perform(lambda call: methods.delta(runner.session, call, None))
        except BashwardError as error:
            self.view.notice(f"the changes cannot be listed: {error}")
            return [], []
        except KeyboardInterrupt:
            return [], []
        return visible(delta), host_may_run(delta)

    def obey(self, line: str) -> bool:
        """Whether the line was one of our commands."""
        name, *words = line.split()
        if name not in ("/diff", "/undo", "/checkpoints"):
            return False
        try:
            if name == "/undo":
                self._undo(words)
            elif name == "/checkpoints" and not words:
                self.view.rows(changes.checkpoint_rows(self.bash.checkpoints()))
            elif name == "/diff" and words in ([], ["stat"], ["--stat"]):
                self._diff(bool(words))
            else:
                self.view.notice(f"usage: {USAGE}")
        except Conflict as error:
            self.view.notice(f"{error}; add `force` to overwrite that")
        except BashwardError as error:
            self.view.notice(str(error))
        except KeyboardInterrupt:
            self.has_news = True
        return True

    def _diff(self, stat: bool) -> None:
        runner = runner_of(self.bash)
        if diffs := runner.perform(lambda call: methods.diffs(runner.session, call, None)):
            self.view.rows(changes.stat_rows(diffs) if stat else changes.diff_rows(diffs))
        else:
            self.view.notice("nothing has changed")

    def _undo(self, words: list[str]) -> None:
        words = [word.removeprefix("--") for word in words]
        rest = [word for word in words if word not in ("force", "to")]
        if len(rest) > 1 or (rest and rest != ["all"] and not rest[0].isdecimal()):
            self.view.notice(f"usage: {USAGE}")
            return
        runner, to = runner_of(self.bash), OPENING if rest == ["all"] else next(iter(rest), None)
        undone = runner.perform(lambda call: methods.undo(runner.session, call, to, "force" in words))
        self.view.rows(changes.undo_rows(undone, undone.git, _MOST_LISTED))
        for note in undone.notes:
            self.view.notice(note)
        if undone or undone.git:
            self.has_news = True
            self.view.notice(f"took back {changes.amount(undone)}; to redo: /undo {undone.redo}")
        elif not undone.notes:
            self.view.notice("there is nothing to undo")
