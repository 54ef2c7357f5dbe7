"""The guards on what is typed into a job: the log has all of it, and the policy judges what a shell gets."""

import contextlib
import re
import shlex
import time
from collections.abc import Collection

from bashward.errors import SandboxError
from bashward.host.threads import examine
from bashward.jobs.started import StartedJob
from bashward.jobs.table import JobError, JobRecord, JobTable
from bashward.policy import Decision, Verdict
from bashward.policy.job_command import EDITS_LINE, as_script, is_shell
from bashward.policy.review import UNSEEN_RULE
from bashward.session.call import Call, Interrupted
from bashward.session.session import Session

_MOST_TYPED = 16 << 20
"""For one job. Input that the job does not read waits in the host's memory."""
_JUDGE_SECONDS = 30
_STOPS = ("\x03", "\x1a", "\x1c")


class Refused(JobError):
    pass


async def type_keys(
    session: Session, table: JobTable, job: JobRecord, keys: str, call: Call, approved: Collection[str]
) -> int:
    """Returns the size of the output just before. `approved` are reasons that `call` was asked about."""
    async with table.keyboard:
        process = job.process
        if job.ended is not None:
            raise JobError(f"job {job.number} has ended ({job.state})")
        if not isinstance(process, StartedJob):
            raise JobError(f"job {job.number} was a call, and has no input; `job start --terminal` gives one")
        if job.typed + len(keys) > _MOST_TYPED:
            raise JobError("a job takes 16 MB of input at most; give it a file to read")
        if keys not in _STOPS:
            try:
                await _judge(session, job, process, keys, call, approved)
            except Interrupted:
                raise Refused("not run: its call has ended") from None
        elif keys == "\x03":
            job.unfinished_line = ""
        # The patterns for secrets expect line ends as files have them.
        table.log(job.number, "typed", input=await session.gate.redact(_valid(keys).replace("\r", "\n")))
        job.typed, size = job.typed + len(keys), job.output.size
        await process.type(keys)
        return size


async def _judge(
    session: Session, job: JobRecord, process: StartedJob, keys: str, call: Call, approved: Collection[str]
) -> None:
    """A shell anywhere in the job counts, since it reads whatever the program in front leaves unread."""
    try:
        folders = [folder for folder, argv in await process.programs() if is_shell(argv)]
    except SandboxError:
        folders = [""]
    if not (folders or job.is_shell):
        return
    # A line is judged whole, however many pieces it is typed in.
    line = job.unfinished_line + keys
    directory = (folders and folders[-1]) or session.directory
    policy = session.gate.fresh_policy
    policy = policy.after(job.last_decision) if job.last_decision else policy
    script = as_script(line)
    text = line.replace("\r", "\n") if script is None else script
    try:
        decision = await examine(lambda text: policy.check(text, directory), text, _JUDGE_SECONDS)
    except TimeoutError:
        raise Refused("not run: the policy took too long to read it") from None
    questions = {part.reason for part in decision.parts if part.verdict is not Verdict.ALLOW}
    if script is None and decision.verdict is not Verdict.DENY and not policy.allows_everything:
        decision = Decision(Verdict.ASK, f"the input {EDITS_LINE}", UNSEEN_RULE)
        is_approved = any(reason.endswith(EDITS_LINE) for reason in approved)
    else:
        is_approved = decision.verdict is Verdict.ASK and questions <= set(approved)
    if decision.verdict is not Verdict.ALLOW and not is_approved:
        await _admit(
            session, call, f"job send {job.number} {shlex.quote(_valid(text).rstrip())}", directory, decision
        )
    # The line's variables only may be set, since a program in front of the shell could have read it.
    perhaps = f"if false; then :\n{text}\nfi"
    job.last_decision = await examine(lambda text: policy.check(text, directory), perhaps)
    job.unfinished_line = _last_line(line)


async def _admit(session: Session, call: Call, command: str, directory: str, decision: Decision) -> None:
    began = time.perf_counter()
    with session.timer.paused() if call.approver else contextlib.nullcontext():
        refusal = await session.gate.admit(call, "bash", command, directory, decision)
    if refusal:
        raise Refused(refusal.notices[0])
    session.log.result(
        call_id=call.id,
        status="exited",
        exit_code=None,
        duration=time.perf_counter() - began,
        content="[typed]",
        output_size=0,
        output_sha256=None,
    )


def _last_line(typed: str) -> str:
    """What a shell has not run yet: what follows the last Enter, and lines that a backslash joins to it."""
    lines = re.split("[\x03\x04]", typed)[-1].split("\r")
    first = len(lines) - 1
    while first and lines[first - 1].endswith("\\"):
        first -= 1
    return "\r".join(lines[first:])


def _valid(text: str) -> str:
    return text.encode(errors="replace").decode()
