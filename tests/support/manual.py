"""Finds the manual's code blocks, and runs each as a reader would. Only the model is scripted."""

import contextlib
import io
import json
import os
import re
import select
import shlex
import subprocess
import termios
from dataclasses import dataclass
from pathlib import Path

from bashward import Config
from tests.support.model_server import bash, reply

PROJECT = Path(__file__).parents[2]
PAGES = [PROJECT / "README.md", *sorted(PROJECT.glob("docs/*.md"))]

WRECK = "git reset -q --hard && rm -r src NOTES.md"
_COMMAND_FOR_TASK = {"Tidy up.": WRECK, "Make app.py say goodbye.": "sed -i s/hello/goodbye/ app.py"}
_QUESTION_AND_ANSWER = re.compile(r"(\[y/N\]: |\[n\] no: )(.+)")
_ESCAPE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
# As the manual shows it, and what it may be in another run.
_VARYING = {
    r"\.\.\.": ".*",
    r"/home/me/\w+": r"\S+?",
    r"\d\d:\d\d:\d\d": r"\d\d:\d\d:\d\d",
    r"[\d.]+ ms": r"[\d.]+ m?s",
}


@dataclass(frozen=True)
class Block:
    page: str
    line: int
    language: str
    text: str


def blocks_of(page):
    text = page.read_text()
    found = re.finditer(r"^ *(```+|~~~+)(.*)\n((?:.*\n)*?) *\1$", text, re.MULTILINE)
    return [Block(page.name, text.count("\n", 0, each.start()) + 1, each[2], each[3]) for each in found]


def model(request):
    """Makes one call for each task, which must succeed."""
    if not request.results:
        asked = json.dumps(request.messages)
        return reply(bash(next((c for task, c in _COMMAND_FOR_TASK.items() if task in asked), "cd /tmp")))
    return reply("Failed." if request.results[0].get("is_error") else "Done.")


def matches(shown, output):
    """Whether `output` is what the manual shows. A line of `...` stands for any number of lines."""
    pattern = ""
    for line in shown:
        pieces = re.split(f"({'|'.join(_VARYING)})", line)
        pieces[0::2] = map(re.escape, pieces[0::2])
        pieces[1::2] = (next(v for k, v in _VARYING.items() if re.fullmatch(k, p)) for p in pieces[1::2])
        pattern += r"(?:.*\n)*?" if line == "..." else "".join(pieces) + r" *\n"
    return re.fullmatch(pattern, output) is not None


def at_a_terminal(command, answers):
    """What `command` shows. Each answer is typed when its question has appeared."""
    ours, theirs = os.openpty()
    termios.tcsetwinsize(theirs, (50, 200))
    argv = ["setsid", "--ctty", "bash", "-c", command]
    shown = b""
    with subprocess.Popen(argv, stdin=theirs, stdout=theirs, stderr=theirs) as process:
        os.close(theirs)
        try:
            with contextlib.suppress(OSError):  # how Linux says that the other side has closed
                while select.select([ours], [], [], 60)[0] and (more := os.read(ours, 1 << 16)):
                    shown += more
                    if answers and _plain(shown).endswith(answers[0][0]):
                        os.write(ours, answers.pop(0)[1].encode() + b"\n")
        finally:
            os.close(ours)
            process.kill()
    return _plain(shown)


def _plain(shown):
    lines = _ESCAPE.sub("", shown.decode(errors="replace")).split("\n")
    return "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in lines)


def _console(text):
    # `bashward run` shows the model's command after a prompt too.
    for step in re.split(rf"^\$ (?!{re.escape(WRECK)})", text, flags=re.MULTILINE)[1:]:
        command, *shown = step.splitlines()
        answers = _QUESTION_AND_ANSWER.findall("\n".join(shown))
        output = at_a_terminal(f'{command}\necho "status $? in $PWD"', answers)
        output, status, folder = re.fullmatch(r"(.*)status (\d+) in (.*)\n", output, re.DOTALL).groups()
        assert matches(shown, output), f"$ {command}\n{output}"
        assert status == "0" or set(shown) - {"..."}, f"$ {command}\n{output}"
        os.chdir(folder)


def _sh(text):
    done = subprocess.run(["bash", "-ec", text], input="", capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def _python(text):
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        exec(text, {"__name__": "__main__"})
    for expected in re.findall(r"# prints (.+)", text):
        assert expected in printed.getvalue()


def _toml(text):
    """One that starts with the name of the user's file holds for the rest of the page."""
    is_users = text.startswith("# ~/.config/bashward/config.toml")
    file = Path(os.environ["XDG_CONFIG_HOME"], "bashward", "config.toml" if is_users else "example.toml")
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)
    Config.load(file)


def _dockerfile(text):
    """Building it would need a registry, so this runs what it says of bashward, on this machine."""
    [entry_point] = re.findall(r"^ENTRYPOINT (.*)", text, re.MULTILINE)
    [warming] = re.findall(r"^RUN (python .*)", text, re.MULTILINE)
    _sh(f"{warming}\n{shlex.join(json.loads(entry_point))} 'Look around.'")


def _workflow(text):
    commands = re.findall(r"(?:run:|&&) (bashward .*)", text)
    assert commands
    _sh("\n".join(commands))


def _mcp_settings(text):
    [server] = json.loads(text)["mcpServers"].values()
    client = {
        "protocolVersion": "2025-06-18",
        "capabilities": {},
        "clientInfo": {"name": "a", "version": "1"},
    }
    request = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": client}
    argv = [server["command"], *server["args"]]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        print(json.dumps(request), file=process.stdin, flush=True)
        assert os.getcwd() in json.loads(process.stdout.readline())["result"]["instructions"]


_RUNNERS = {
    "console": _console,
    "sh": _sh,
    "python": _python,
    "toml": _toml,
    "dockerfile": _dockerfile,
    "yaml": _workflow,
    "json": _mcp_settings,
}


def run(block, stand_ins):
    """`stand_ins` maps what a reader would replace with their own, such as an image's name, to ours."""
    text = block.text
    for theirs, ours in stand_ins.items():
        text = text.replace(theirs, ours)
    try:
        assert block.language in _RUNNERS, f"nothing runs a block of {block.language!r}"
        _RUNNERS[block.language](text)
    except Exception as error:
        error.add_note(f"in the block at {block.page}:{block.line}")
        raise
