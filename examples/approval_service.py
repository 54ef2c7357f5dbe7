"""A web service in which Claude works on the current folder, and a person approves on a page.

It holds nothing in memory, so it can be restarted while a question is open. Each conversation is a session,
and a file of messages that stands for your database. It has no login, so it listens on loopback only.

export ANTHROPIC_API_KEY=...
python approval_service.py 8000
"""

import json
import re
import sys
from html import escape
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qsl

from anthropic import Anthropic
from platformdirs import user_state_path

from bashward import Approval, ApprovalPending, BashTool, BashwardError, ask_later

CONVERSATIONS = user_state_path("approval-service", ensure_exists=True)
client = Anthropic()


def load(name: str) -> list[Any]:
    file = CONVERSATIONS / f"{name}.json"
    return json.loads(file.read_text()) if file.exists() else []


def save(name: str, messages: list[Any]) -> None:
    (draft := CONVERSATIONS / f"{name}.new").write_text(json.dumps(messages))
    draft.replace(draft.with_suffix(".json"))


def go_on(bash: BashTool, name: str) -> None:
    """Until Claude is done or a question is open. Handling a reply again runs none of its calls twice."""
    messages = load(name)
    while messages:
        if messages[-1]["role"] == "user":
            reply = client.messages.create(
                model="claude-opus-5-6",
                max_tokens=16_000,
                system=bash.system_prompt(),
                tools=[bash.to_dict()],
                messages=[{"role": each["role"], "content": each["content"]} for each in messages],
            )
            messages.append(reply.to_dict(mode="json"))
        else:
            try:
                if not (results := bash.handle(messages[-1])):
                    return
            except ApprovalPending:
                return
            messages.append({"role": "user", "content": results})
        save(name, messages)


def act(bash: BashTool, name: str, form: dict[str, str]) -> None:
    if "question" in form:
        bash.resolve(form["question"], Approval(form.get("answer") == "yes", by="the approval page"))
    go_on(bash, name)  # First what a restart has cut short, if anything.
    if form.get("task") and not bash.pending():
        save(name, [*load(name), {"role": "user", "content": [{"type": "text", "text": form["task"]}]}])
        go_on(bash, name)


def page(bash: BashTool, name: str) -> str:
    """Commands, replies and diffs are the model's text, so all of them are escaped."""
    texts = [block["text"] for each in load(name) for block in each["content"] if block["type"] == "text"]
    form = '<input name="task" size="60" autofocus> <button>Send</button>'
    if request := bash.pending():
        form = f"""<h2>Run this in {escape(request.directory)}?</h2>
            <pre>{escape(request.command)}</pre> <p>{escape(request.decision.reason)}</p>
            <input type="hidden" name="question" value="{request.id}">
            <button name="answer" value="yes">Approve</button>
            <button name="answer" value="no">Refuse</button>"""
    return f"""<!doctype html><meta charset="utf-8"><title>{name}</title>
        {"".join(f"<p>{escape(text)}</p>" for text in texts)}
        <form method="post">{form}</form>
        <h2>Changes so far</h2><pre>{escape(bash.diff())}</pre>"""


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.answer(None)

    def do_POST(self) -> None:
        body = self.rfile.read(min(int(self.headers.get("Content-Length", 0)), 1 << 20))
        self.answer(dict(parse_qsl(body.decode())))

    def answer(self, form: dict[str, str] | None) -> None:
        # Another site must neither read a question nor answer it from the user's browser.
        origin = f"http://127.0.0.1:{server.server_port}"
        if f"http://{self.headers['Host']}" != origin or self.headers.get("Origin", origin) != origin:
            self.send_error(403)
            return
        if not re.fullmatch(r"/[a-z0-9]{1,40}", self.path):
            self.send_error(404, explain="Name a conversation, such as /first")
            return
        name = self.path[1:]
        try:
            with BashTool(".", session=name, approver=ask_later) as bash:
                if form is not None:
                    act(bash, name, form)
                body = page(bash, name).encode(errors="replace")
        except BashwardError as error:  # Such as a second request while the first is at work.
            self.send_error(409, explain=str(error))
            return
        self.send_response(200)
        self.send_header("Content-Type", "text/html; charset=utf-8")
        self.send_header("Content-Security-Policy", "default-src 'none'; frame-ancestors 'none'")
        self.end_headers()
        self.wfile.write(body)


server = ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1]) if sys.argv[1:] else 8000), Handler)
print(f"http://127.0.0.1:{server.server_port}/first", flush=True)
server.serve_forever()
