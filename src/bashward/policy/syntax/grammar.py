"""Commands: lists, pipelines, compound commands, assignments and redirections."""

import re

from bashward.host.pacing import give_way
from bashward.policy.syntax.nodes import (
    Assignment,
    Calculation,
    Chain,
    Choice,
    Condition,
    Coprocess,
    Function,
    Group,
    Loop,
    Node,
    Parameter,
    Pipeline,
    Redirect,
    Redirected,
    Simple,
    Text,
    Word,
)
from bashward.policy.syntax.words import EASY, PLAIN, WordParser, easy_pieces

DECLARATIONS = frozenset({"declare", "typeset", "local", "export", "readonly"})
_OPENERS = frozenset({"{", "[[", "if", "while", "until", "for", "select", "case"})
_CLOSERS = frozenset({"}", "]]", "then", "elif", "else", "fi", "do", "done", "esac", "in"})
RESERVED = _OPENERS | _CLOSERS | {"!", "time", "function", "coproc"}

_BOUNDARY = r"(?=(?:\\\n)*+(?:[ \t\n;&|()]|[<>](?!\()|\Z))"
_KEYWORD = re.compile(f"(?:{'|'.join(map(re.escape, sorted(RESERVED)))}){_BOUNDARY}")
_TIME_OPTIONS = re.compile(f"(?:[ \t]+-p{_BOUNDARY})?(?:[ \t]+--{_BOUNDARY})?")
_WORD = rf"(?!#)(?:({PLAIN}|\[)|({EASY}))(?:([ \t]*+)(?=[\n;|)]|&(?!>)|\Z)|(?=[ \t&]))"
"""A plain or an easy word; and if it ends its command, the blanks after it."""
_ARGUMENT = re.compile(rf"[ \t]++{_WORD}")
_PROGRAM = re.compile(rf"(?![A-Za-z_]\w*+(?:\[|\+?=)){_WORD}", re.A)
_NAME = re.compile(r"[A-Za-z_]\w*", re.A)
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*+)(\[|\+?=)", re.A)
_REDIRECT = re.compile(r"(\d++|\{[A-Za-z_]\w*+\}|)(<<<|<<-?|<[&>]|>[&>|]|[<>](?!\())|()(&>>?)", re.A)
_ARM_END = re.compile(r";;&?|;&")
_CONDITION_OPERATOR = re.compile(r"&&|\|\||[()]|[<>](?!\()")
_EMPTY_BRACKETS = re.compile(r"\([ \t]*\)")
_COPROCESS_NAME = re.compile(rf"[^ \t\n;&|<>()]+[ \t]*(?=\(|(?<=[ \t]){_KEYWORD.pattern})")
_ODD_DELIMITER = re.compile(r"^\t|[\n\x01\x7f]")


class Parser(WordParser):
    __slots__ = ()

    def commands_until(self, closer: str) -> list[Node]:
        body = self._list(may_be_empty=True)
        if not closer and self.at < len(self.text):
            raise self.unexpected()
        self.expect(closer)
        return body

    def skip_newlines(self) -> str:
        while (char := self.skip_blanks()) == "\n":
            self.at += 1
            if self.outer_heredoc:
                raise self.fail("a substitution spans lines while a heredoc waits for its body")
            if self.heredocs:
                self._read_heredocs()
        return char

    def statement(self) -> Node:
        """Pipelines joined by `&&` and `||`, with the `;` or `&` after them."""
        node = self._pipeline()
        text = self.text
        if (operator := text[self.at : self.at + 2]) in ("&&", "||"):
            node = Chain(links := [("", node)])
            while operator in ("&&", "||"):
                self.at += 2
                self.skip_newlines()
                links.append((operator, self._pipeline()))
                operator = text[self.at : self.at + 2]
        if operator[:1] in "\n)" or operator in (";;", ";&"):
            return node
        if operator[0] in ";&":
            self.at += 1
            return node if operator[0] == ";" else Group([node], subshell=True, background=True)
        if self._keyword() not in _CLOSERS:
            raise self.unexpected()
        return node

    def _keyword(self) -> str:
        keyword = _KEYWORD.match(self.text, self.at)
        return keyword[0] if keyword else ""

    def _take_keyword(self, keyword: str) -> bool:
        return self._keyword() == keyword and self.take(keyword)

    def _expect_keyword(self, keyword: str) -> None:
        if not self._take_keyword(keyword):
            raise self.unexpected(keyword)

    def _list(self, may_be_empty: bool = False) -> list[Node]:
        self.budget.descend(self.at)
        body = []
        while self.skip_newlines() not in ");" and self._keyword() not in _CLOSERS:
            body.append(self.statement())
        if not body and not may_be_empty:
            raise self.unexpected()
        self.budget.depth -= 1
        return body

    def _pipeline(self) -> Node:
        give_way()
        prefixed = False
        keyword = found[0] if (found := _KEYWORD.match(self.text, self.at)) else ""
        while keyword in ("!", "time"):
            if self.text.startswith("!(", self.at):
                raise self.fail("`!(` is a pattern or a subshell, by the shell's options; write `! (`")
            self.at += len(keyword)
            if keyword == "time":
                self.match(_TIME_OPTIONS)
            prefixed = True
            if self.skip_blanks() in ";\n":
                return Group([], subshell=False)
            keyword = self._keyword()
        node = (
            self._command(keyword) if keyword or self.text[self.at : self.at + 1] == "(" else self._simple()
        )
        if not prefixed and self.text[self.at : self.at + 1] != "|":
            return node
        commands = [node]
        while self.text.startswith("|", self.at) and not self.text.startswith("||", self.at):
            give_way()
            self.at += 1
            self.take("&")
            self.skip_newlines()
            commands.append(self._command(self._keyword()))
        node = Pipeline(commands) if len(commands) > 1 else commands[0]
        return Group([node], subshell=False) if prefixed else node

    def _command(self, keyword: str) -> Node:
        """One command; the position is then at the next token."""
        if keyword in _OPENERS or self.text.startswith("(", self.at):
            return self._compound()
        if not keyword or keyword == "time":
            return self._simple()
        if self._take_keyword("function"):
            name = self.required_word()
            self.skip_blanks()
            self.match(_EMPTY_BRACKETS)
            return self._function(name)
        if self._take_keyword("coproc"):
            self.skip_blanks()
            if self._keyword() in _OPENERS or self.text.startswith("(", self.at):
                return Coprocess(None, self._compound())
            if self._peek(_COPROCESS_NAME):
                name = self.required_word()
                self.skip_blanks()
                return Coprocess(name, self._compound())
            return Coprocess(None, self._simple())
        raise self.unexpected()

    def _function(self, name: Word) -> Function:
        if name.plain is None:
            raise self.fail("a function's name must be plain text")
        self.skip_newlines()
        return Function(name, self._compound(), self.at)

    def _simple(self) -> Node:
        text, at = self.text, self.at
        words: list[Word] = []
        command = Simple(at, at, [], words, [])
        while True:
            word = (_ARGUMENT if words else _PROGRAM).match(text, at)
            while word:
                plain, easy, blanks = word.groups()
                command.end = at = word.end(2 if easy else 1)
                words.append(Word(at - len(plain or easy), at, easy_pieces(easy) if easy else [], plain))
                if blanks is not None:
                    self.at = at + len(blanks)
                    return command
                if len(words) % 256 == 0:
                    give_way()
                word = _ARGUMENT.match(text, at)
            self.at = at
            char = self.skip_blanks()
            if char in "\n;|)":
                break
            if redirect := _REDIRECT.match(text, self.at):
                command.redirects.append(self._redirect(redirect))
            elif char == "&":
                break
            elif char == "(":
                if len(words) != 1 or command.assignments or not self.match(_EMPTY_BRACKETS):
                    raise self.unexpected()
                return self._function(words[0])
            elif not words and (assignment := _ASSIGNMENT.match(text, self.at)):
                command.assignments.append(self._assignment(assignment))
            else:
                words.append(self._argument(words))
            command.end = at = self.at
            give_way()
        if command.end == command.start:
            raise self.unexpected()
        return command

    def _argument(self, before: list[Word]) -> Word:
        word = self.word()
        if word.plain is not None:
            return word
        if not word.pieces:
            raise self.unexpected()
        source = self.text[word.start : word.end]
        if "\\\n" in source:
            source = source.replace("\\\n", "")
            changes_role = not before and (source in RESERVED or _ASSIGNMENT.match(source))
            if changes_role or _REDIRECT.match(source + self.text[self.at : self.at + 1]):
                raise self.fail("a line continuation splits a keyword, assignment or redirection")
        if source.startswith("{") and source.endswith("]}") and self.text.startswith(("<", ">"), self.at):
            raise self.fail("a redirection stores its descriptor in an array")
        if before and before[0].plain in DECLARATIONS and _ASSIGNMENT.fullmatch(source) and self.take("("):
            word.pieces.append(self.array())
            word.end = self.at
        return word

    def _assignment(self, head: re.Match[str]) -> Assignment:
        self.at = head.end()
        subscript, append = None, head[2] == "+="
        if head[2] == "[":
            subscript = self.subscript()
            append = self.take("+")
            self.expect("=")
        start = self.at
        value = Word(start, start, [self.array()]) if self.take("(") else self.word()
        value.end = self.at
        return Assignment(head.start(), head[1], subscript, append, value)

    def _redirect(self, head: re.Match[str]) -> Redirect:
        self.at = head.end()
        operator = head[2] or head[4]
        if operator in ("<&", ">&") and self.skip_blanks() == "-":
            # The dash is a token of its own: in `>&-x`, x is the next word.
            self.at += 1
            return Redirect(head.start(), head[1], operator, Word(self.at - 1, self.at, [], "-"))
        redirect = Redirect(head.start(), head[1] or "", operator, self.required_word())
        if operator in ("<<", "<<-"):
            texts = [piece for piece in redirect.target.pieces if isinstance(piece, Text)]
            delimiter = redirect.target.plain or "".join(piece.value for piece in texts)
            source = self.text[redirect.target.start : self.at]
            expands = len(texts) < len(redirect.target.pieces) or (
                "$" in source and source != f"'{delimiter}'"
            )
            if expands or _ODD_DELIMITER.search(delimiter):
                raise self.fail("the word that ends a heredoc must be plain text")
            self.heredocs.append((redirect, delimiter, any(piece.quoted for piece in texts)))
        return redirect

    def _read_heredocs(self) -> None:
        for redirect, delimiter, quoted in self.heredocs:
            start = self.at
            body = self.heredoc_body(delimiter, quoted, strip_tabs=redirect.operator == "<<-")
            piece = Text(body, True) if quoted else self.expansions(body, start, self.at)
            redirect.body = Word(start, self.at, [piece])
        self.heredocs.clear()

    def _compound(self) -> Node:
        node = self._compound_body()
        redirects = []
        while self.skip_blanks() and (redirect := _REDIRECT.match(self.text, self.at)):
            redirects.append(self._redirect(redirect))
        return Redirected(node, redirects) if redirects else node

    def _compound_body(self) -> Node:
        if self.take("(("):
            if expression := self.arithmetic():
                return Calculation(expression)
            self.at -= 2
        if self.take("("):
            body = self._list()
            self.expect(")")
            return Group(body, subshell=True)
        keyword = self._keyword()
        if keyword not in _OPENERS:
            raise self.unexpected("{")
        self.at += len(keyword)
        match keyword:
            case "{":
                return Group(self._list_until("}"), subshell=False)
            case "[[":
                return self._condition()
            case "if":
                return self._if()
            case "case":
                return self._case()
            case "while" | "until":
                return Loop(self._list_until("do") + self._list_until("done"))
        return self._for()

    def _list_until(self, keyword: str) -> list[Node]:
        body = self._list()
        self._expect_keyword(keyword)
        return body

    def _if(self) -> Choice:
        branches = [self._list_until("then") + self._list()]
        while self._take_keyword("elif"):
            branches.append(self._list_until("then") + self._list())
        if self._take_keyword("else"):
            branches.append(self._list())
        self._expect_keyword("fi")
        return Choice([], branches)

    def _case(self) -> Choice:
        choice = Choice([self.required_word()], [])
        self.skip_newlines()
        self._expect_keyword("in")
        while self.skip_newlines() and self._keyword() != "esac":
            self.take("(")
            patterns = [self.required_word()]
            while self.skip_blanks() == "|":
                self.at += 1
                patterns.append(self.required_word())
            self.expect(")")
            choice.branches.append([Choice(patterns, []), *self._list(may_be_empty=True)])
            if not self.match(_ARM_END):
                break
        self._expect_keyword("esac")
        return choice

    def _for(self) -> Node:
        self.skip_blanks()
        if self.take("(("):
            header = self.arithmetic()
            if header is None:
                raise self.unexpected("))")
            return Loop([Calculation(header), *self._loop_body()])
        variable = self.required_word()
        if not _NAME.fullmatch(variable.plain or ""):
            raise self.fail("a loop's variable must be a plain name")
        items = [Word(variable.start, variable.end, [Parameter("@", True)])]
        self.skip_newlines()
        if self._take_keyword("in"):
            items = []
            while self.skip_blanks() not in ";\n":
                items.append(self.required_word())
        return Loop(self._loop_body(), variable, items)

    def _loop_body(self) -> list[Node]:
        self.skip_blanks()
        self.take(";")
        self.skip_newlines()
        if self._take_keyword("{"):
            return self._list_until("}")
        self._expect_keyword("do")
        return self._list_until("done")

    def _condition(self) -> Condition:
        words: list[Word] = []
        while self.skip_newlines() and self._keyword() != "]]":
            start = self.at
            if words and self.text[words[-1].start : words[-1].end] == "=~":
                word = self.word(regex=True)
            elif operator := self.match(_CONDITION_OPERATOR):
                word = Word(start, self.at, [], operator)
            else:
                word = self.word()
            is_bare = all(isinstance(piece, Text) and not piece.quoted for piece in word.pieces)
            if self.at == start or (is_bare and "\\\n" in self.text[start : self.at].removesuffix("\\\n")):
                raise self.unexpected("]]")
            words.append(word)
        self._expect_keyword("]]")
        return Condition(words)
