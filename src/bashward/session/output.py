"""From what commands print to what results hold: capture, background output, and kept files."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from bashward.config.output import OutputConfig
from bashward.host.threads import compute, examine
from bashward.output import Capture, Redactor, ready
from bashward.session.answer import Answer, Stream, brief, compose
from bashward.session.gate import scanner_ready
from bashward.session.kept import KeptOutput
from bashward.session.live import FollowedCapture
from bashward.session.output_log import OutputLog
from bashward.shell.outline import detaching_lines

_MOST_ORIGINS = 6
_CHARS_FOR_AN_ORIGIN = 1500


class SessionOutput:
    def __init__(self, config: OutputConfig, redactor: Redactor, kept: KeptOutput, log: OutputLog) -> None:
        self._config = config
        self._redactor = redactor
        self._kept = kept
        self._log = log
        self.number = 0
        """Of the latest result, in the names of its kept files."""
        self._background: dict[str, Capture] = {}
        """By the command that started the writers. The rest is under the empty one."""
        self._most_origins = min(max(config.max_chars // _CHARS_FOR_AN_ORIGIN, 1), _MOST_ORIGINS)

    def new_capture(self, on_text: Callable[[str], None] | None = None, *, of_call: bool = True) -> Capture:
        max_chars, keep_bytes = self._config.max_chars, self._kept.bytes_per_call
        if on_text:
            capture: Capture = FollowedCapture(
                self._redactor, on_text, max_chars=max_chars, keep_bytes=keep_bytes
            )
        else:
            capture = Capture(self._redactor, max_chars=max_chars, keep_bytes=keep_bytes)
        self._log.follow(capture, of_call=of_call)
        return capture

    def on_background(self, data: bytes, origin: str) -> None:
        captures = self._background
        if origin not in captures and len(captures) - ("" in captures) >= self._most_origins:
            origin = ""
        if origin not in captures:
            captures[origin] = self.new_capture(of_call=False)
        captures[origin].feed(data)

    async def finish(self, capture: Capture | None) -> Stream | None:
        """The own output of the next result."""
        self.number += 1
        return await self._stream(capture, f"{self.number}.txt") if capture else None

    async def take_background(self) -> list[Stream]:
        """What jobs have printed since the last result. Output without a label comes first."""
        if not self._background:
            return []
        captures, self._background, streams = self._background, {}, []
        for at, origin in enumerate(sorted(captures, key=bool)):
            stream = await self._stream(captures[origin], self._background_name(at))
            streams.append(replace(stream, label=await self._label(origin)) if origin else stream)
        return streams

    def compose(self, own: Stream | None, background: Sequence[Stream], notices: Sequence[str]) -> Answer:
        """Fit them into one result, and start to store whatever had to be cut."""
        answer = compose(own, background, notices, self._config.max_chars)
        if own and answer.own.cut:
            self._kept.keep(f"{self.number}.txt", own.captured)
        for at, (stream, excerpt) in enumerate(zip(background, answer.background, strict=True)):
            if excerpt.cut:
                self._kept.keep(self._background_name(at), stream.captured)
        return answer

    def _background_name(self, at: int) -> str:
        return f"{self.number}-background{at + 1 if at else ''}.txt"

    async def _label(self, command: str) -> str:
        """Of a long command, the lines that start something in the background."""
        await scanner_ready()
        command, _ = await examine(self._redactor.redact, command)
        lines = await examine(detaching_lines, command)
        return f"[from: {brief(' '.join(lines) or command)}]\n"

    async def _stream(self, capture: Capture, name: str) -> Stream:
        captured = capture.finish()
        await self._log.finish(capture)
        if not ready().done() and captured.needs_scanner:
            await scanner_ready()
        await compute(captured.search_ends, captured.size)
        return Stream(captured, self._kept.path_of(name))
