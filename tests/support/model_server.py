"""A scripted model on loopback, for the real SDK. It needs only the standard library.

    from tests.support.model_server import ModelServer, bash, reply

    with ModelServer(reply("Let me look.", bash("ls")), reply("Done.")) as server:
        client = server.client()            # or ("bedrock"), ("vertex", asynchronous=True), ...
        ...                                 # or, for a child process: env=os.environ | server.environment()
    assert server.requests[-1].results[0]["content"] == "README.md"

Each request takes the next step of the script: a `reply(...)`, a `Failure(529)`, or a function from the
`Request` to either. `server.add(...)` appends steps, and `otherwise=` is the step once they have run out.

It speaks every client's wire format, streaming or not, beta or not, and keeps server-held threads, which
the SDK's tool runner uses by default. A request that the API would refuse (see model_rules.py) gets HTTP 400
and takes no step. Leaving the `with` block then fails, unless `expect_rejections=True`.
"""

import base64
import contextlib
import itertools
import json
import re
import struct
import threading
import time
import urllib.parse
import uuid
import zlib
from collections import deque
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support import model_rules

PLATFORMS = ("anthropic", "aws", "bedrock", "bedrock-mantle", "vertex", "google-cloud", "foundry")
DUMMY_KEY = "dummy"
_ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    529: "overloaded_error",
}


def call(name, input, **fields):
    """A `tool_use` block with a fresh id, unless `id=` is given."""
    return {
        "type": "tool_use",
        "id": f"toolu_{uuid.uuid4().hex[:20]}",
        "name": name,
        "input": input,
        **fields,
    }


def bash(command, **fields):
    return call("bash", {"command": command}, **fields)


def edit(command, path, **input):
    return call("str_replace_based_edit_tool", {"command": command, "path": str(path), **input})


def thinking(text="Let me think."):
    """The server signs it, and refuses any later request in which what came before it has changed."""
    return {"type": "thinking", "thinking": text, "signature": ""}


@dataclass
class Reply:
    content: list
    stop_reason: str | None
    fields: dict = field(default_factory=dict)
    """More of the message, such as `container` or `stop_details`."""
    usage: dict = field(default_factory=dict)
    """Counts to report in place of the estimates."""
    break_after: int | None = None
    """The stream breaks after so many events. Negative numbers count from its end."""
    break_by: str = "closing"
    """ "closing" it in good order, "dropping" the connection, an "error" event, "garbage", or "stalling"."""
    pace: float = 0.0
    """Seconds between events."""


def reply(*content, stop_reason="", **options):
    """Strings become text blocks. The stop reason is `tool_use` if there is a call, else `end_turn`."""
    blocks = [{"type": "text", "text": block} if isinstance(block, str) else block for block in content]
    if stop_reason == "":
        stop_reason = "tool_use" if any(block["type"] == "tool_use" for block in blocks) else "end_turn"
    return Reply(blocks, stop_reason, **options)


@dataclass
class Failure:
    status: int
    message: str = "scripted failure"
    headers: dict = field(default_factory=lambda: {"retry-after-ms": "1"})


@dataclass
class Request:
    path: str
    headers: dict
    """With names in lower case."""
    body: dict
    """With `model` and `stream` wherever the platform put them, and all the messages of a held thread."""
    betas: list

    @property
    def messages(self):
        return self.body["messages"]

    @property
    def results(self):
        """The `tool_result` blocks since the assistant's last turn."""
        latest = list(itertools.takewhile(lambda message: message["role"] == "user", reversed(self.messages)))
        return [b for m in reversed(latest) for b in model_rules.blocks(m) if b["type"] == "tool_result"]


class ModelServer:
    def __init__(self, *script, otherwise=None, expect_rejections=False):
        self.requests = []
        self.rejections = []
        self.script = deque(script)
        self.otherwise = otherwise
        self._expect_rejections = expect_rejections
        self._lock = threading.Lock()
        self._closing = threading.Event()
        self._threads = {}
        self._cached = set()
        self._paused = set()
        self._http = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._http.model = self
        self.url = f"http://127.0.0.1:{self._http.server_port}"

    def __enter__(self):
        threading.Thread(target=self._http.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, kind, *_):
        self._closing.set()
        self._http.shutdown()
        self._http.server_close()
        if kind is None and not self._expect_rejections:
            assert not self.rejections, f"the API would have refused: {self.rejections}"

    def add(self, *steps):
        self.script.extend(steps)

    def client(self, platform="anthropic", *, asynchronous=False, **options):
        """The platform's real client, with dummy credentials, so that it looks for no others."""
        import anthropic

        aws = {"aws_region": "us-east-1", "aws_access_key": DUMMY_KEY, "aws_secret_key": DUMMY_KEY}
        name, arguments = {
            "anthropic": ("Anthropic", {"api_key": DUMMY_KEY}),
            "aws": ("AnthropicAWS", {**aws, "workspace_id": "wrkspc_1"}),
            "bedrock": ("AnthropicBedrock", aws),
            "bedrock-mantle": ("AnthropicBedrockMantle", aws),
            "vertex": ("AnthropicVertex", {"region": "global", "project_id": "p", "access_token": DUMMY_KEY}),
            "google-cloud": ("AnthropicGoogleCloud", {"token_provider": lambda: DUMMY_KEY}),
            "foundry": ("AnthropicFoundry", {"api_key": DUMMY_KEY}),
        }[platform]
        kind = getattr(anthropic, "Async" * asynchronous + name)
        return kind(base_url=self.url, **{**arguments, **options})

    def environment(self):
        """Variables that send a plain `Anthropic()` here."""
        return {"ANTHROPIC_BASE_URL": self.url, "ANTHROPIC_API_KEY": DUMMY_KEY, "no_proxy": "127.0.0.1"}

    def _answer(self, request):
        """The step for `request`, and the whole message if that step is a reply."""
        body = request.body
        with self._lock:
            thread = body.get("thread") or {}
            if thread.get("type") == "continue":
                held = self._threads[thread["previous_message_id"]]
                body = request.body = {**held, **body, "messages": held["messages"] + body["messages"]}
            try:
                model_rules.check(
                    body,
                    betas=request.betas,
                    legacy_bedrock=request.path.startswith("/model/"),
                    paused=model_rules.digest_of({}, body["messages"][-1:]) in self._paused,
                )
                if not self.script and self.otherwise is None:
                    raise model_rules.Invalid("the script has run out")
            except model_rules.Invalid as fault:
                self.rejections.append(str(fault))
                return Failure(400, str(fault)), None
            self.requests.append(request)
            step = self.script.popleft() if self.script else self.otherwise
        step = step(request) if callable(step) else step
        if isinstance(step, Failure):
            return step, None
        with self._lock:
            return step, self._message(body, step)

    def _message(self, body, step):
        signed = {"signature": model_rules.signature(body, [*body["messages"], {"content": step.content}])}
        content = [block | signed if block["type"] == "thinking" else block for block in step.content]
        said = {"role": "assistant", "content": content}
        message = {
            "id": f"msg_{uuid.uuid4().hex[:20]}",
            "type": "message",
            "model": body["model"],
            **said,
            "stop_reason": step.stop_reason,
            "stop_sequence": None,
            "usage": self._usage(body, content) | step.usage,
            **step.fields,
        }
        if step.stop_reason in ("pause_turn", "compaction"):
            sendable = [block for block in content if block.get("text", "other").strip()]
            self._paused.add(model_rules.digest_of({}, [{"content": sendable}]))
        if body.get("thread"):
            self._threads[message["id"]] = {**body, "messages": [*body["messages"], said]}
        return message

    def _usage(self, body, content):
        """Four bytes a token. What an earlier request marked for the cache is read from it, if unchanged."""
        read = marked = total = 0
        marks = set()
        for digest, total, block in model_rules.prefixes(body, body["messages"]):
            if digest in self._cached:
                read = total
            if block.get("cache_control") or body.get("cache_control"):
                marks.add(digest)
                marked = total
        self._cached |= marks
        read = min(read, marked)
        return {
            "input_tokens": (total - marked) // 4,
            "cache_read_input_tokens": read // 4,
            "cache_creation_input_tokens": (marked - read) // 4,
            "output_tokens": len(json.dumps(content)) // 4,
        }


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        with contextlib.suppress(ConnectionError):  # A client may hang up at any time.
            super().handle()

    def do_POST(self):
        length = int(self.headers["content-length"])
        if len(data := self.rfile.read(length)) < length:
            raise ConnectionResetError
        body = json.loads(data)
        path = urllib.parse.unquote(self.path.partition("?")[0])
        bedrock = re.fullmatch(r"/model/(.+)/invoke(-with-response-stream)?", path)
        if bedrock:
            body |= {"model": bedrock[1], "stream": bool(bedrock[2])}
        elif vertex := re.search(r"/publishers/anthropic/models/(.+):(streamRaw|raw)Predict$", path):
            body["model"] = vertex[1]
        elif not path.endswith("/v1/messages"):
            return self._fail(Failure(404, f"no such path: {path}"), bedrock)
        headers = {name.lower(): value for name, value in self.headers.items()}
        if not headers.keys() & {"authorization", "x-api-key"}:
            return self._fail(Failure(401, "no credentials"), bedrock)
        betas = body.get("anthropic_beta") or re.findall(r"[^, ]+", headers.get("anthropic-beta", ""))
        step, message = self.server.model._answer(Request(path, headers, body, betas))
        if message is None:
            return self._fail(step, bedrock)
        if body.get("stream"):
            return self._stream(step, message, bedrock)
        return self._send(200, message, {})

    def _fail(self, failure, bedrock):
        error = {"type": _ERROR_TYPES.get(failure.status, "api_error"), "message": failure.message}
        body = {"message": failure.message} if bedrock else {"type": "error", "error": error}
        self._send(failure.status, body, failure.headers)

    def _send(self, status, body, headers):
        data = json.dumps(body).encode()
        self._begin(status, {"content-type": "application/json", "content-length": len(data), **headers})
        self.wfile.write(data)

    def _begin(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()

    def _stream(self, step, message, bedrock):
        kind = "application/vnd.amazon.eventstream" if bedrock else "text/event-stream"
        self._begin(200, {"content-type": kind, "transfer-encoding": "chunked"})
        encode = _aws_frame if bedrock else _server_sent_event
        for event in list(_events(message))[: step.break_after]:
            self._chunk(encode(event))
            time.sleep(step.pace)
        break_by = None if step.break_after is None else step.break_by
        if break_by == "error":
            error = {"type": "overloaded_error", "message": "Overloaded"}
            self._chunk(encode({"type": "error", "error": error}))
        elif break_by == "garbage":
            self._chunk(b"event: content_block_delta\ndata: {not JSON\n\n")
        elif break_by == "stalling":
            self.server.model._closing.wait(60)
        if break_by in ("dropping", "stalling"):
            self.close_connection = True
        else:
            self._chunk(b"")

    def _chunk(self, data):
        self.wfile.write(b"%x\r\n%b\r\n" % (len(data), data))


def _events(message):
    late = {key: message.get(key) for key in ("stop_reason", "stop_sequence", "stop_details", "container")}
    start = {
        **message,
        **dict.fromkeys(late),
        "content": [],
        "usage": message["usage"] | {"output_tokens": 1},
    }
    yield {"type": "message_start", "message": start}
    for index, block in enumerate(message["content"]):
        emptied, deltas = _in_pieces(block)
        yield {"type": "content_block_start", "index": index, "content_block": block | emptied}
        for delta in deltas:
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    yield {"type": "message_delta", "delta": late, "usage": message["usage"]}
    yield {"type": "message_stop"}


def _in_pieces(block):
    def deltas(kind, key, text):
        size = max(12, len(text) // 50)
        return [{"type": kind, key: text[at : at + size]} for at in range(0, len(text), size)]

    match block["type"]:
        case "text":
            return {"text": ""}, deltas("text_delta", "text", block["text"])
        case "thinking":
            signed = {"type": "signature_delta", "signature": block["signature"]}
            thoughts = deltas("thinking_delta", "thinking", block["thinking"])
            return {"thinking": "", "signature": ""}, [*thoughts, signed]
        case "tool_use" | "server_tool_use":
            return {"input": {}}, deltas("input_json_delta", "partial_json", json.dumps(block["input"]))
        case "compaction":
            return {"content": None}, [block | {"type": "compaction_delta"}]
    return {}, []


def _server_sent_event(event):
    return f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode()


def _aws_frame(event):
    if event["type"] == "error":
        headers = {":message-type": "exception", ":exception-type": "serviceUnavailableException"}
        payload = {"message": event["error"]["message"]}
    else:
        headers = {":message-type": "event", ":event-type": "chunk"}
        payload = {"bytes": base64.b64encode(json.dumps(event).encode()).decode()}
    head = b"".join(
        struct.pack(f">B{len(name)}sBH", len(name), name.encode(), 7, len(value)) + value.encode()
        for name, value in {**headers, ":content-type": "application/json"}.items()
    )
    data = json.dumps(payload).encode()
    prelude = struct.pack(">II", len(head) + len(data) + 16, len(head))
    frame = prelude + struct.pack(">I", zlib.crc32(prelude)) + head + data
    return frame + struct.pack(">I", zlib.crc32(frame))
