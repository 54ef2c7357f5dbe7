"""The approver runs in a process of its own, on a real pseudo-terminal."""

import json
import os
import re
import select
import subprocess
import sys
import termios
import tty

import pytest

from bashward.config import config_directory
from bashward.tool.approval.saved_rules import load_saved, save_rules

PROGRAM = """
import dataclasses, fcntl, json, os, signal, sys, termios
from concurrent.futures import ThreadPoolExecutor
from bashward.policy import Decision, Part, Verdict
from bashward.session.approval import ApprovalRequest
from bashward.tool.approval.terminal_approver import TerminalApprover

workspace, mode, *rules = sys.argv[1:]
if os.isatty(0):
    fcntl.ioctl(0, termios.TIOCSCTTY, 0)
signal.signal(signal.SIGHUP, signal.SIG_IGN)
signal.signal(signal.SIGINT, signal.default_int_handler)
part = Part("git push", 4, 12, Verdict.ASK, "git push", "it publishes")
decision = Decision(part.verdict, part.reason, part.rule, (part,))
request = ApprovalRequest("ls; git push # \\x1b[2J", decision, workspace, None, tuple(rules))
approver = TerminalApprover(workspace)
if mode == "background":
    if os.fork():
        os.wait()
        sys.exit()
    os.setpgid(0, 0)
if mode == "non-blocking":
    os.set_blocking(0, False)
if mode in ("handler", "threads"):
    signal.signal(signal.SIGINT, lambda *_: os.write(1, b'"SIGINT"\\n'))
try:
    if mode == "threads":
        answers = list(ThreadPoolExecutor(2).map(approver, [request] * 2))
    else:
        answers = [approver(request)]
except KeyboardInterrupt:
    print('"KeyboardInterrupt"')
else:
    for answer in answers:
        print(json.dumps(dataclasses.asdict(answer)))
"""
QUESTION = "[n] no: "


class Person:
    def __init__(self, workspace):
        self.workspace = workspace
        self.keyboard, self.device = os.openpty()
        self.raw = b""
        self.unread = 0
        self.process = None

    def start(self, *rules, mode="plain", stdin=None):
        self.process = subprocess.Popen(
            [sys.executable, "-c", PROGRAM, self.workspace, mode, *rules],
            stdin=self.device if stdin is None else stdin,
            stdout=subprocess.PIPE,
            start_new_session=True,
            env=os.environ | {"TERM": "xterm"},
        )

    @property
    def screen(self):
        return re.sub(r"\x1b\[[\d;]*m", "", self.raw.decode(errors="replace"))

    def sees(self, text):
        while (index := self.screen.find(text, self.unread)) < 0:
            assert select.select([self.keyboard], [], [], 60)[0], self.screen
            self.raw += os.read(self.keyboard, 65536)
        self.unread = index + len(text)

    def answers(self, keys, question=QUESTION):
        self.sees(question)
        os.write(self.keyboard, keys.encode())

    def outcomes(self):
        printed, _ = self.process.communicate(timeout=60)
        assert self.process.returncode == 0
        return list(map(json.loads, printed.splitlines()))

    def outcome(self):
        [answer] = self.outcomes()
        return answer["approved"], answer["reason"], answer["remember"]


@pytest.fixture
def person(workspace):
    person = Person(workspace)
    yield person
    person.process.kill()
    person.process.wait()
    os.close(person.keyboard)
    os.close(person.device)


def test_yes_approves_once_and_names_who_did(person, workspace):
    person.start("git push")
    person.sees("> | ls; git push # \\x1b[2J\r\nWhy: git push: it publishes")
    person.answers(" Y \r")
    [answer] = person.outcomes()
    assert (answer["approved"], answer["remember"], load_saved(workspace).commands) == (True, [], ())
    assert answer["by"].endswith(" (terminal)")
    assert b"\x1b[2J" not in person.raw


def test_always_shows_the_rule_first_and_saves_it(person, workspace):
    person.start("git push")
    person.sees('Always would allow, in this workspace: "git push"')
    person.answers("a\r")
    assert person.outcome() == (True, "", ["git push"])
    assert load_saved(workspace).commands == ("git push",)


def test_always_says_so_when_it_cannot_save(person):
    config_directory().mkdir(parents=True)
    (config_directory() / "rules").touch()
    person.start("git push")
    person.answers("always\r")
    person.sees("but not saved: cannot save rules in")
    assert person.outcome() == (True, "", ["git push"])


@pytest.mark.parametrize(
    ("rules", "approved"), [(["git push"], True), (["git push", "rm"], False), ([], False)]
)
def test_saved_rules_answer_only_a_question_that_they_wholly_cover(person, workspace, rules, approved):
    save_rules(workspace, ["git push"])
    person.start(*rules, stdin=subprocess.DEVNULL)
    assert person.outcome()[0] is approved


@pytest.mark.parametrize("keys", ["n\ruse a branch\r", "no, use a branch\r"])
def test_no_takes_a_reason_for_the_model(person, keys):
    person.start()
    person.answers(keys)
    assert person.outcome() == (False, "use a branch", [])


def test_anything_unclear_asks_again(person):
    person.start()
    for keys in ("\r", "yes but not main\r", "a\r", "yy\ry\r", "n\r"):
        person.answers(keys)
    person.answers("\r", "(optional): ")
    assert person.outcome() == (False, "", [])
    assert "always" not in person.screen.lower()


def test_keys_typed_before_the_question_do_not_answer_it(person):
    os.write(person.keyboard, b"y\ry")
    person.start()
    person.answers("\r")
    person.answers("n late\r")
    assert person.outcome() == (False, "late", [])


@pytest.mark.parametrize("keys", ["\x04", "y\x04"])
def test_end_of_input_refuses(person, keys):
    person.start()
    person.answers(keys)
    assert person.outcome() == (False, "the terminal's input ended before the user answered", [])


def test_a_terminal_that_hangs_up_refuses(person):
    person.start()
    person.answers("y")
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), person.keyboard)
    assert person.outcome() == (False, "the terminal's input ended before the user answered", [])


def test_ctrl_c_interrupts_the_program_and_restores_the_terminal(person):
    before = termios.tcgetattr(person.device)
    person.start()
    person.answers("y\x03")
    assert person.outcomes() == ["KeyboardInterrupt"]
    assert termios.tcgetattr(person.device) == before


def test_ctrl_c_ends_the_question_when_a_handler_takes_the_signal(person):
    person.start(mode="handler")
    person.answers("y\x03")
    signal, answer = person.outcomes()
    assert (signal, answer["approved"]) == ("SIGINT", False)
    assert answer["reason"] == "the user interrupted the question"


def test_threads_ask_one_after_another(person):
    person.start(mode="threads")
    person.answers("y\r")
    person.answers("\x03")
    answers = [answer for answer in person.outcomes() if answer != "SIGINT"]
    assert sorted(answer["approved"] for answer in answers) == [False, True]


def test_a_terminal_left_raw_and_non_blocking_works_and_is_given_back(person):
    tty.setraw(person.device)
    before = termios.tcgetattr(person.device)
    person.start(mode="non-blocking")
    person.answers("y\r")
    assert person.outcome() == (True, "", [])
    assert termios.tcgetattr(person.device) == before


def test_a_yes_on_a_pipe_is_not_a_terminal(person):
    person.start(stdin=subprocess.PIPE)
    person.process.stdin.write(b"y\n")
    assert person.outcome() == (False, "there is no terminal to ask the user on", [])


def test_a_background_job_refuses_rather_than_being_stopped(person):
    person.start(mode="background")
    assert person.outcome() == (False, "there is no terminal to ask the user on", [])
