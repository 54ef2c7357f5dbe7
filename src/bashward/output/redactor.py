"""Every way of finding secrets, behind one object."""

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice, starmap

from bashward.host.pacing import give_way
from bashward.output.assigned import find_assigned
from bashward.output.credentials import find_credentials, find_cut_off_credential
from bashward.output.keys import find_private_keys, open_key_start
from bashward.output.named import NamedSecrets, Secret
from bashward.output.scanner import SHORTEST_MATCH, find_tokens, needs_scanner
from bashward.output.spans import Span, mask, merge

_LONGEST_TOKEN = 8 << 10


class Redactor:
    """Masks known secrets, matches of the user's patterns, and whatever looks like a credential.

    Threads may share it. Unless `needs_scanner(text)` is false, a search blocks until the rules are `ready`,
    and raises BashwardError if they cannot be loaded.
    """

    def __init__(
        self,
        secrets: Mapping[str, str],
        patterns: Sequence[str] = (),
        keep: Iterable[str] = (),
        *,
        by_looks: bool = True,
        catch_up: Callable[[str], None] = lambda text: None,
    ) -> None:
        """The values in `keep` are never masked. Without `by_looks`, nothing is for how it looks.

        `catch_up` is given each text before the search, and may `add` secrets. So no text is judged by
        older knowledge than its own.
        """
        self._keep = frozenset(value.strip() for value in keep)
        self._by_looks = by_looks
        self._catch_up = catch_up
        self._adding = threading.Lock()
        self._named = NamedSecrets()
        self.add(starmap(Secret, secrets.items()))
        self._patterns = None
        if patterns:
            from bashward.output.patterns import Patterns

            self._patterns = Patterns(patterns)
        self._patterns_cross_lines = self._patterns is not None and self._patterns.cross_lines
        self.issued: set[str] = set()
        """The placeholders that have stood for a secret so far."""

    @property
    def reach(self) -> int:
        """The length of the longest secret that is sure to be found at the edge of a part of the output."""
        return _LONGEST_TOKEN + 2 * self._named.longest

    def add(self, secrets: Iterable[Secret]) -> None:
        """Mask these too, from now on."""
        if wanted := [secret for secret in secrets if secret.value.strip() not in self._keep]:
            with self._adding:
                self._named = NamedSecrets(wanted, self._named)

    def redact(self, text: str) -> tuple[str, int]:
        """`text` with placeholders for its secrets, and how many there were."""
        spans = self.find(text)
        return mask(text, spans, 0, len(text)) if spans else (text, 0)

    def find(self, text: str) -> list[Span]:
        """The secrets in `text`, in order and without overlaps."""
        self._catch_up(text)
        spans: list[Span] = []
        if len(text) >= self._named.shortest:
            spans += _paced(self._named.find(text))
        others = self._patterns.find(text) if self._patterns else []
        if self._by_looks and len(text) >= SHORTEST_MATCH:
            # One byte for each character keeps the offsets; a NUL would make kingfisher guess at UTF-16.
            data = text.encode("ascii", "replace").replace(b"\0", b" ")
            others += _paced(find_private_keys(text))
            placed = _paced(find_credentials(text))
            assigned = _paced(find_assigned(text, data.lower()))
            if self._keep:  # So that no rule masks the whole of a URL for the sake of such a password.
                placed = [
                    span._replace(placeholder="") if text[span.start : span.end] in self._keep else span
                    for span in placed
                ]
            others += [span for span in placed if span.placeholder]
            # In this order, so that a token is named after its service where that is known.
            if needs_scanner(text):
                others += _paced(find_tokens(text, data, settled=placed + assigned))
            others += assigned
        spans += self._without_kept(text, others) if self._keep else others
        self.issued.update(span.placeholder for span in spans)
        return merge(spans) if spans else spans

    def find_in_output(self, text: str, *, at_start: bool = True, at_end: bool = True) -> list[Span]:
        """As `find`, and also secrets that the output's start or end cuts through, as a timeout may."""
        spans = self.find(text)
        if len(text) < self._named.shortest:
            return spans
        if at_start:
            spans += self._named.find_at_start(text)
        if at_end:
            spans += self._named.find_at_end(text)
        if at_end and self._by_looks:
            spans += self._without_kept(text, list(find_cut_off_credential(text)))
        return merge(spans) if spans else spans

    def sure_until(self, text: str) -> int:
        """How much of `text` can be judged without seeing what follows it."""
        self._catch_up("")
        limit = max(len(text) - self.reach, 0)
        if self._patterns_cross_lines:
            return limit
        end = text.rfind("\n", limit) + 1 or limit
        lines = text[:end]
        return min(self._named.open_start(lines), open_key_start(lines))

    def sure_from(self, text: str) -> int:
        """From where on `text` can be judged without seeing what precedes it."""
        limit = min(self.reach, len(text))
        return limit if self._patterns_cross_lines else text.find("\n", 0, limit) + 1 or limit

    def _without_kept(self, text: str, spans: list[Span]) -> list[Span]:
        present = [value for value in self._keep if spans and value in text]

        def is_kept(span: Span, value: str) -> bool:
            """Whether the span lies within the value, or is a login whose password that is."""
            is_inside = text.find(value, max(span.end - len(value), 0), span.start + len(value)) >= 0
            return is_inside or text[span.start : span.end].partition(":")[2] == value

        return [span for span in spans if not any(is_kept(span, value) for value in present)]


def _paced(spans: Iterator[Span]) -> list[Span]:
    found: list[Span] = []
    while True:
        some = list(islice(spans, 16))
        give_way()
        found += some
        if len(some) < 16:
            return found
