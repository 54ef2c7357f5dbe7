"""Visits every command of a script, in order, keeping track of what the shell may hold."""

from collections.abc import Sequence
from functools import reduce

from bashward.policy.builtins import BUILTINS
from bashward.policy.commands import Commands
from bashward.policy.expansion import Expander, quoted_argument
from bashward.policy.programs.effects import Level
from bashward.policy.programs.output import printed_by
from bashward.policy.review import Review
from bashward.policy.scope import Definition
from bashward.policy.syntax import nodes
from bashward.policy.syntax.grammar import DECLARATIONS
from bashward.policy.syntax.nodes import Node, Simple, Word
from bashward.policy.values import ANY, DIGITS, MANY, Argument, is_number, join
from bashward.policy.variables import judge_arithmetic, judge_assignment, judge_reference, judge_subscript
from bashward.policy.writes import PIPE, judge_write

_COMPARISONS = frozenset({"-eq", "-ne", "-lt", "-le", "-gt", "-ge"})
_MOVES = frozenset({"cd", "pushd", "popd"})
_CHANGE_STATE = DECLARATIONS | _MOVES | {"unset", "shift"}
_REOPENED = frozenset({"1", "2", PIPE.rpartition("/")[2]})
_MAX_UNROLLED = 32


class Walker(Commands):
    def __init__(self, review: Review) -> None:
        super().__init__(review)
        self._last: Sequence[Argument] = ()
        """The arguments of the last simple command, if nothing altered what it prints."""
        self._unrolled = 1
        self._outputs = {"", "1", "2"}
        """The descriptors that are closed, or were opened by a write that was judged."""

    @property
    def _expander(self) -> Expander:
        return Expander(self.review, self._substitute)

    def whole_command(self) -> None:
        self.read(self.review.command)
        if self.scope.traps:
            self.fire_traps((0, len(self.review.command)))

    def run(self, nodes: Sequence[Node]) -> None:
        budget = self.review.budget
        for node in nodes:
            if isinstance(node, Simple):
                budget.spend(10 + len(node.words))
                self._simple(node)
            else:
                budget.spend(10)
                budget.descend()
                self._compound(node)
                budget.depth -= 1

    def _compound(self, node: Node) -> None:
        review, scope = self.review, self.scope
        match node:
            case nodes.Pipeline():
                self._pipeline(node)
            case nodes.Chain():
                self._chain(node)
            case nodes.Group(body, subshell=True):
                with self.subshell():
                    self.run(body)
            case nodes.Group(body):
                self.run(body)
            case nodes.Choice(words, branches):
                for word in words:
                    self._expander.value(word)
                for branch in branches:
                    with scope.branch():
                        self.run(branch)
            case nodes.Loop():
                self._loop(node)
            case nodes.Condition(words):
                self._condition(words)
            case nodes.Calculation(expression):
                span = (expression.start - 2, expression.end + 2)
                judge_arithmetic(review, self._expander.value(expression), span)
            case nodes.Function(name, body, end):
                definition = Definition(body, review.text, review.text[name.start : end])
                self.define(name.plain or "", definition, (name.start, name.end))
            case nodes.Coprocess():
                self._coprocess(node)
            case nodes.Redirected(body, redirects):
                self._redirect(redirects)
                with scope.branch():
                    self.run([body])
        self.arrived = ()

    def _simple(self, node: Simple) -> None:
        words = node.words
        arguments: list[Argument] = []
        for word in words:
            if word.plain is not None:
                arguments.append(Argument(word.plain, word))
            elif quoted := quoted_argument(self.review, word):
                arguments.append(quoted)
            elif words[0].plain in DECLARATIONS and _is_assignment(word):
                arguments.append(Argument(self._declared(word, words), word))
            else:
                arguments += self._expander.arguments(word)
        for assignment in node.assignments:
            self._assignment(assignment, arguments)
        stdin = self._redirect(node.redirects) if node.redirects else None
        name = arguments[0].value if arguments else ""
        if node.redirects and name in _CHANGE_STATE and not all(map(_cannot_fail, node.redirects)):
            # A redirection that fails keeps the command from running.
            with self.scope.branch():
                self.command(arguments, (words[0].start, words[-1].end), stdin)
        elif arguments:
            self.command(arguments, (words[0].start, words[-1].end), stdin)
        if self.arrived and (
            name not in _MOVES or name in self.scope.functions or name in self.scope.aliases
        ):
            self.arrived = ()
        self._last = arguments if not node.redirects or all(map(_adds_no_output, node.redirects)) else ()

    def _declared(self, word: Word, words: list[Word]) -> str:
        *head, last = word.pieces
        if not isinstance(last, nodes.Array):
            return self._expander.value(word)
        target = self._expander.value(Word(word.start, word.end, head))
        associative = any("A" in (flag.plain or "") and (flag.plain or "")[0] == "-" for flag in words[1:3])
        return target + self._expander.array(last, None if associative else target.rstrip("+="))

    def _assignment(self, node: nodes.Assignment, command: list[Argument]) -> None:
        name, span = node.name, (node.start, node.value.end)
        if node.subscript:
            judge_subscript(self.review, name, self._expander.value(node.subscript), span)
        array = node.value.pieces[0] if node.value.pieces else None
        if isinstance(array, nodes.Array):
            value = self._expander.array(array, name)
        else:
            quoted = quoted_argument(self.review, node.value)
            value = quoted.value if quoted else self._expander.value(node.value)
            value = self.scope.value(name) + value if node.append else value
        if node.subscript or isinstance(array, nodes.Array):
            self.scope.mark(name, "a")
        if name == "IFS" and command and command[0].value == "read":
            judge_assignment(self.review, name, value, span)
            return
        replaces_array = isinstance(array, nodes.Array) and not node.append
        adds_element = "a" in self.scope.attributes.get(name, "") and not replaces_array
        self.assign(name, value, span, certain=not command and not adds_element, exported=bool(command))

    def _redirect(self, redirects: list[nodes.Redirect]) -> Argument | None:
        """Returns the text that they put on standard input, if they do."""
        stdin = None
        for redirect in redirects:
            operator, target, descriptor = redirect.operator, redirect.target, redirect.descriptor
            span, text = (redirect.start, target.end), None
            if descriptor.startswith("{"):
                self._assign_descriptor(descriptor[1:-1], span)
            if operator.startswith("<<"):
                word = target if operator == "<<<" else redirect.body
                text = Argument(self._expander.value(word), word) if word else None
            else:
                for argument in self._expander.arguments(target):
                    self._open(operator, descriptor, argument.value, span)
            if descriptor.strip("0") == "" and (descriptor or operator.startswith("<")):
                stdin = text
        return stdin

    def _assign_descriptor(self, name: str, span: tuple[int, int]) -> None:
        self.assign(name, DIGITS, span, certain=name not in self.scope.variables)

    def _open(self, operator: str, descriptor: str, path: str, span: tuple[int, int]) -> None:
        review = self.review
        # /dev/stdout opens for writing whatever file is on descriptor 1, even one opened to read.
        descriptor = (descriptor.lstrip("0") or "0") if descriptor else "01"[operator[0] != "<"]
        copies = operator == "<&" or (operator == ">&" and is_number(path.removesuffix("-")))
        if path.removesuffix("-") in self._outputs if copies else operator != "<":
            self._outputs.add(descriptor)
        elif descriptor in _REOPENED:
            review.concern(span, Level.DOUBT, "puts an input where a program could open it again to write")
        else:
            self._outputs.discard(descriptor)
        if copies:
            return
        if operator == ">&" and ("$" in path or "`" in path or "(" in path or ANY in path or MANY in path):
            review.unseen(span, "has a target that bash expands twice; use `&>`")
        if operator != "<":
            judge_write(review, path, span)
            if review.losses:
                review.losses.note_target(review, path, destroys=not operator.endswith((">>", "<>")))
        elif path.startswith(("/dev/tcp/", "/dev/udp/")):
            review.concern(span, Level.DOUBT, "opens a network connection")

    def _substitute(self, body: list[Node]) -> str:
        with self.subshell():
            self.run(body)
            last = body[-1].commands[-1] if body and isinstance(body[-1], nodes.Pipeline) else None
            is_one_call = len(body) == 1 and isinstance(last or body[0], Simple)
            if not is_one_call or not self._last or self._last[0].value in self.scope.functions:
                return ANY
            return printed_by(self._last, self.scope, self.review.book.workspace)

    def _coprocess(self, node: nodes.Coprocess) -> None:
        span = (node.name.start, node.name.end) if node.name else (0, len(self.review.text))
        if node.name and node.name.plain is None:
            self.review.unseen(span, "names a coprocess at run time")
        self._assign_descriptor((node.name and node.name.plain) or "COPROC", span)
        with self.subshell():
            self.run([node.body])

    def _pipeline(self, node: nodes.Pipeline) -> None:
        downloaded = self.downloaded
        feeder: Sequence[Argument] = ()
        for command in node.commands:
            if feeder and isinstance(command, Simple) and command.words and not command.redirects:
                self.piped = command.words[0], feeder
            if self._keeps_state(command):
                self.run([command])
                self.scope.interruptible = True
            else:
                with self.subshell():
                    self.run([command])
            is_program = self._last and self._last[0].value not in self.scope.functions
            feeder, self.piped = self._last if is_program and isinstance(command, Simple) else (), None
            self.downloaded |= bool(self._last) and self._last[0].value in ("curl", "wget")
        self.downloaded = downloaded

    def _keeps_state(self, node: Node) -> bool:
        """Whether it plainly calls a program, which spares the cost of saving the scope."""
        if not isinstance(node, Simple) or node.assignments or node.redirects:
            return False
        scope, name = self.scope, node.words[0].plain
        is_shells_own = name in BUILTINS or name in ("command", "builtin")
        if is_shells_own or name in scope.functions or name in scope.aliases:
            return False
        return all(word.plain for word in node.words)

    def _chain(self, node: nodes.Chain) -> None:
        """Each run of `&&` is one branch, in which a `cd` is known to have worked."""
        scope, links = self.scope, node.links
        self.run([links[0][1]])
        arrived, at = self.arrived, 1
        while at < len(links):
            with scope.branch():
                at = self._run_of_ands(links, at)
        last = links[-1][1]
        exits = isinstance(last, Simple) and bool(last.words) and last.words[0].plain == "exit"
        if arrived and exits and len(links) == 2 and links[1][0] == "||" and "exit" not in scope.functions:
            scope.move(arrived, scope.expected)

    def _run_of_ands(self, links: list[tuple[str, Node]], at: int) -> int:
        """From the link at `at` up to the next `||`, whose place is returned."""
        scope = self.scope
        while True:
            operator, node = links[at]
            at += 1
            is_last = at == len(links) or links[at][0] == "||"
            if operator == "&&" and self.arrived:
                scope.move(self.arrived, scope.expected)
            if operator == "||" and not is_last:
                with scope.branch():
                    self.run([node])
            else:
                self.run([node])
            if operator == "||":
                self.arrived = ()
            if is_last:
                return at

    def _loop(self, node: nodes.Loop) -> None:
        """Follow the body until another round would find the shell in no new state."""
        scope, variable = self.scope, node.variable
        items = [
            each.value.replace(MANY, ANY)
            for word in node.items or ()
            for each in self._expander.arguments(word)
        ]
        values = list(dict.fromkeys(items)) or [ANY]
        if len(values) * self._unrolled > _MAX_UNROLLED:
            values = [reduce(join, values)]
        outer, self._unrolled = self._unrolled, self._unrolled * len(values)
        scope.interruptible = True
        state = None
        while state != (state := scope.state()):
            self.review.budget.spend(len(scope.variables))
            for value in values:
                with scope.branch():
                    if variable and variable.plain:
                        self.assign(variable.plain, value, (variable.start, variable.end))
                    self.run(node.body)
        self._unrolled = outer

    def _condition(self, words: list[Word]) -> None:
        with self.scope.branch():
            values = [self._expander.value(word) for word in words]
            for at, word in enumerate(words[:-1]):
                if word.plain in _COMPARISONS and at:
                    for side in (at - 1, at + 1):
                        judge_arithmetic(self.review, values[side], (words[at - 1].start, words[at + 1].end))
                elif word.plain in ("-v", "-R"):
                    judge_reference(self.review, values[at + 1], (word.start, words[at + 1].end))


def _cannot_fail(redirect: nodes.Redirect) -> bool:
    target = redirect.target.plain
    return target == "/dev/null" or (redirect.operator == ">&" and target in ("1", "2"))


def _adds_no_output(redirect: nodes.Redirect) -> bool:
    return redirect.operator in ("<", "<<<") or redirect.target.plain == "/dev/null"


def _is_assignment(word: Word) -> bool:
    first = word.pieces[0]
    if not isinstance(first, nodes.Text) or first.quoted:
        return False
    name, equals, _ = first.value.partition("=")
    has_braces = any(isinstance(p, nodes.Text) and not p.quoted and "{" in p.value for p in word.pieces)
    return bool(equals) and name.removesuffix("+").isidentifier() and not has_braces
