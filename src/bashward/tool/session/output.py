"""From what commands print to what results hold: capture, background output, and kept files."""

from collections.abc import Callable, Sequence

from bashward.config.output import OutputConfig
from bashward.host.threads import compute
from bashward.output import Capture, Redactor
from bashward.tool.session.answer import Answer, Stream, compose
from bashward.tool.session.gate import scanner_ready
from bashward.tool.session.kept import KeptOutput
from bashward.tool.session.live import FollowedCapture
from bashward.tool.session.output_log import OutputLog


class SessionOutput:
    def __init__(self, config: OutputConfig, redactor: Redactor, kept: KeptOutput, log: OutputLog) -> None:
        self._config = config
        self._redactor = redactor
        self._kept = kept
        self._log = log
        self._number = 0
        self._background: Capture | None = None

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

    def on_background(self, data: bytes) -> None:
        if self._background is None:
            self._background = self.new_capture(of_call=False)
        self._background.feed(data)

    async def finish(self, capture: Capture | None) -> Stream | None:
        """The own output of the next result."""
        self._number += 1
        return await self._stream(capture, self._names[0])

    async def take_background(self) -> Stream | None:
        """What jobs have printed since the last result."""
        capture, self._background = self._background, None
        return await self._stream(capture, self._names[1])

    def compose(self, own: Stream | None, background: Stream | None, notices: Sequence[str]) -> Answer:
        """Fit them into one result, and start to store whatever had to be cut."""
        answer = compose(own, background, notices, self._config.max_chars)
        for name, stream, excerpt in zip(
            self._names, (own, background), (answer.own, answer.background), strict=True
        ):
            if stream and excerpt.cut:
                self._kept.keep(name, stream.captured)
        return answer

    @property
    def _names(self) -> tuple[str, str]:
        return f"{self._number}.txt", f"{self._number}-background.txt"

    async def _stream(self, capture: Capture | None, name: str) -> Stream | None:
        if capture is None:
            return None
        captured = capture.finish()
        await self._log.finish(capture)
        if captured.needs_scanner:
            await scanner_ready()
        await compute(captured.search_ends, captured.size)
        return Stream(captured, self._kept.path_of(name))
