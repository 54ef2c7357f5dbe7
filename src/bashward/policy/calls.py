"""Judges the call of a program by the rules, and then by what its arguments make it do."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from bashward.policy.decision import Verdict
from bashward.policy.paths import Glob
from bashward.policy.preset import load_preset
from bashward.policy.programs.effects import Call
from bashward.policy.programs.reading import Reading, read_call, without_globals
from bashward.policy.review import Review, Rulebook, Span
from bashward.policy.rules import Match, Rule, RuleSet, remember
from bashward.policy.values import MARKER, NAME, Argument, is_known
from bashward.policy.writes import locate

_SYSTEM = ("/bin", "/usr/bin", "/usr/local/bin")
_SUBCOMMAND = re.compile(r"[a-z]{1,14}(?:[-:][a-z]{1,14}){0,2}")
_GOAL = re.compile(r"[\w./:-]{1,40}", re.A)
_FLAG = re.compile(r"-[A-Za-z]{1,3}\d{0,2}|--[a-z-]+")
_SCRIPT = re.compile(r"\.|\*\w")
_PROGRAM = re.compile(r"[\w.+/~-]{1,80}")


@dataclass(slots=True)
class Standing:
    """The allow rules that a call matches."""

    users: Sequence[Rule] = ()
    presets: Sequence[Rule] = ()

    def lifts(self, via: str, program: str) -> bool:
        """Whether a rule covers the option `via`, or any user's rule covers the program if `via` is that."""
        if via == program:
            return bool(self.users)
        return bool(via) and any(rule.has_option(via) for rule in (*self.users, *self.presets))

    def naming(self, call: Call, launched: Argument) -> list[Rule]:
        """The user's rules that, like "sudo apt-get update", name the launched program too."""
        return [
            rule
            for rule in self.users
            if any(argument.word is launched.word for argument in call.arguments[: len(rule.words)])
        ]


def is_installed(path: str) -> bool:
    """Whether the program is the one that its base name stands for."""
    return "/" not in path or path.rpartition("/")[0] in _SYSTEM


def judge_program(
    review: Review, call: Call, span: Span, needs_rule: bool, vouched: Sequence[Rule], confined: bool | None
) -> Standing:
    """`vouched` are the user's rules for a launcher that go on to name this program.

    `confined` says whether the call can destroy nothing of the user's. It is None if that is unknown.
    """
    book, preset, path = review.book, review.book.preset, call.head.value
    if (outright := book.outright.get(path)) is None:
        remember(book.outright, path, outright := _outright(book, path, call.program))
    if outright:
        review.report(span, Verdict.ALLOW, outright[0].label, "is allowed")
        return Standing((), outright)
    name = path.rpartition("/")[2]
    values = [argument.value for argument in call.arguments]
    if book.has_stops and _stopped(review, name, call.program, values, span):
        return Standing()
    bare = without_globals(call.program, call.spec, values)
    users = () if book.allow.empty else (*vouched, *_leading(_user_rules(review, path), values, bare))
    if users:
        review.report(span, Verdict.ALLOW, users[0].label, "is allowed")
        return Standing(users)
    questions = [] if confined else _known_as(preset.ask, name, call.program)
    reading: Reading | None = None
    for rule in _candidates(questions, values) if questions else ():
        reading = reading or read_call(call.program, values)
        match = rule.covers(call.program, reading)
        # Values are trusted here, so only an unknown subcommand leaves the rule in doubt.
        applies = match is Match.YES or (match is Match.PERHAPS and _has_unknown_subcommand(rule, bare))
        if applies and not _asks_for_help(bare):
            why = rule.why if match is Match.YES else "has a subcommand that is known only at run time"
            review.report(span, Verdict.ASK, rule.label, why, _lift(call, bare, rule))
            return Standing()
    paths = _program_paths(review, path) if "/" in path else None
    usual = is_installed(path) or _all_match(review, paths, preset.installed)
    allowed = _known_as(preset.allow, name, call.program if preset.trust_values else name)
    if book.surroundings.sealed and confined is not False:
        allowed = allowed + _known_as(preset.sealed, name, call.program)
    presets = _leading(allowed, values, bare) if usual else ()
    # Only a program that the preset knows is trusted to take `--help` after a subcommand.
    explains = not presets and (
        values in (["--version"], ["--help"], ["version"])
        or (bool(allowed or questions) and not call.spec.role and _asks_for_help(bare))
    )
    if presets:
        review.report(span, Verdict.ALLOW, presets[0].label, "is allowed")
    elif not needs_rule:
        pass
    elif preset.allow_all:
        review.report(span, Verdict.ALLOW, preset.label, "is allowed")
    elif _all_match(review, paths or _in_environment(review, path), preset.run):
        review.report(span, Verdict.ALLOW, f"{preset.label}: run", "is a program of the project")
    elif preset.trust_values and usual and explains:
        review.report(span, Verdict.ALLOW, f"{preset.label}: --help and --version", "is allowed")
    else:
        review.report(span, Verdict.ASK, "default", "matches no allow rule", _lift(call, bare, None))
    return Standing((), presets)


def _outright(book: Rulebook, name: str, family: str) -> list[Rule]:
    """The preset's rules for a program such as `ls`, if no rule at all depends on its arguments."""
    if "/" in name or name != family or name.startswith("git-"):
        return []
    allowed = book.preset.allow.for_program(name)
    has_others = any(rules.for_program(name) for rules in (book.allow, book.ask, book.deny, book.preset.ask))
    return [] if has_others or any(rule.words or rule.only is not None for rule in allowed) else allowed


def _program_paths(review: Review, path: str) -> list[str] | None:
    """Of `$JAVA_HOME/bin/java` only the end is known, which is enough for a glob such as `/**/bin/*`."""
    paths = locate(review, path)
    if paths is None and review.book.preset.trust_values and not is_known(path):
        return locate(review, f"/{NAME}{MARKER.split(path)[-1]}")
    return paths


def _in_environment(review: Review, name: str) -> list[str] | None:
    """The program of this name in the workspace's active virtual environment, if there is one."""
    path = f"{review.scope.environment}/{name}"
    return [path] if "/" not in name and review.book.preset.run and review.exists_in_workspace(path) else None


def _stopped(review: Review, name: str, family: str, values: list[str], span: Span) -> bool:
    if name.startswith("git-") and _stopped(review, "git", "git", [name[4:], *values], span):
        return True
    stopped, reading = False, None
    for verdict, rules in review.book.stops:
        for rule in _known_as(rules, name, family):
            reading = reading or read_call(family, values)
            match = rule.covers(family, reading)
            if match is Match.YES:
                review.report(span, verdict, rule.label, f"matches the rule `{rule.label}`")
                return True
            if match is Match.PERHAPS:
                review.report(span, Verdict.ASK, rule.label, f"could match `{rule.label}` at run time")
                stopped = True
    return stopped


def _known_as(rules: RuleSet, name: str, family: str) -> list[Rule]:
    return rules.for_program(name) if name == family else rules.for_program(name) + rules.for_program(family)


def _user_rules(review: Review, path: str) -> list[Rule]:
    rules = review.book.allow
    if "/" not in path:
        return rules.for_program(path)
    paths = locate(review, path)
    return [rule for glob, rule in rules.paths if _all_match(review, paths, (glob,))]


def _leading(rules: list[Rule], values: list[str], bare: list[str]) -> list[Rule]:
    firsts = {"", *bare[:1], *values[:1]}
    return [
        rule
        for rule in rules
        if rule.key in firsts and (rule.leads(bare) or (bare is not values and rule.leads(values)))
    ]


def _candidates(rules: list[Rule], values: list[str]) -> list[Rule]:
    if not is_known("".join(values)):
        return rules
    words = {"", *values}
    return [rule for rule in rules if rule.key in words]


def _all_match(review: Review, paths: list[str] | None, globs: Sequence[Glob]) -> bool:
    workspace = review.book.workspace
    return paths is not None and all(any(glob.matches(path, workspace) for glob in globs) for path in paths)


def _has_unknown_subcommand(rule: Rule, bare: list[str]) -> bool:
    names_subcommand = (
        bool(rule.words) and not rule.words[0].startswith(("-", "*")) and "." not in rule.words[0]
    )
    return names_subcommand and bool(bare) and not is_known(bare[0]) and not set("/.") & set(bare[0])


def _asks_for_help(values: list[str]) -> bool:
    return values[-1:] == ["--help"] and all(_SUBCOMMAND.fullmatch(value) for value in values[:-1])


def lift_for(call: Call, via: str) -> str:
    """The rule that `Standing.lifts` would take for `via`, if a short one can."""
    values = [argument.value for argument in call.arguments]
    if via == call.program:
        return _lift(call, without_globals(call.program, call.spec, values), None)
    return f"{call.program} {via}" if via and values[:1] == [via] and _PROGRAM.fullmatch(via) else ""


def _lift(call: Call, bare: list[str], asked_by: Rule | None) -> str:
    """An allow rule to suggest. It has the program and its subcommands, and never a value."""
    program = call.head.value
    if call.spec.role != "launcher":
        return _action(program, call.program, bare, asked_by)
    # "sudo" alone would cover far more than was asked about.
    launched = _action(bare[0], bare[0], bare[1:], None) if bare and bare[0][:1].isalpha() else ""
    return f"{program} {launched}" if launched and not call.spec.skip and _PROGRAM.fullmatch(program) else ""


def _action(program: str, family: str, bare: list[str], asked_by: Rule | None) -> str:
    if not _PROGRAM.fullmatch(program):
        return ""
    dev = load_preset("dev")
    # dev's lists say which words are subcommands, so that no rule for all of `make` is suggested.
    reading = read_call(family, bare)
    for rule in (asked_by,) if asked_by else dev.ask.for_program(family):
        if rule.words and (asked_by or rule.covers(family, reading) is Match.YES):
            return _action_asked_about(program, family, bare, rule)
    known = [rule.words for rules in (dev.allow, dev.ask) for rule in rules.by_program.get(family, ())]
    known = [words for words in known if not _SCRIPT.search("".join(words[:1]))]
    words: list[str] = []
    for value in bare[:3]:
        depth = len(words)
        takes_subcommand = any(
            len(other) > depth and list(other[:depth]) == words and _SUBCOMMAND.match(other[depth])
            for other in known
        )
        if not (takes_subcommand and _SUBCOMMAND.fullmatch(value)):
            if value == "-m" and family == "python" and _SUBCOMMAND.fullmatch("".join(bare[1:2])):
                words += bare[:2]
            elif takes_subcommand and not words:
                return ""
            break
        words.append(value)
    return " ".join([program, *words])


def _action_asked_about(program: str, family: str, bare: list[str], rule: Rule) -> str:
    """The fewest leading words that `rule` still asks about. Fewer would allow more than was asked."""
    for count, value in enumerate(bare[:6], 1):
        if not _GOAL.fullmatch(value) or not (rule.names(value) or _FLAG.fullmatch(value)):
            break
        if rule.covers(family, read_call(family, bare[:count])) is Match.YES:
            return " ".join([program, *bare[:count]])
    return ""
