"""Programs that talk to other machines: fetching is everyday work, sending is publishing."""

import re
from collections.abc import Iterator

from bashward.policy.programs.effects import Call, Concern, Effect, Level, Reaches, Removes
from bashward.policy.programs.files import table_effects
from bashward.policy.programs.options import count_globals, parse_options, specs

LOOPBACK = re.compile(
    r"(?:\w+://)?(?:localhost|127(?:\.\d+){3}|0\.0\.0\.0|\[::1\])(?::[^/@]*)?(?:[/?].*)?", re.S
)
_ADDRESS = re.compile(r"\w+://.*|[\w.-]+:\d+(?:/.*)?|[\w-]+(?:\.[\w-]+)+/.*", re.S)
_SENDS = ("-d", "-F", "-T", "--data", "--form", "--json", "--upload", "--post-", "--body-")
_READING_METHODS = ("GET", "HEAD", "OPTIONS")


def transfer(call: Call) -> Iterator[Effect]:
    parsed = parse_options(call.arguments, call.spec)
    yield from table_effects(parsed, call.spec)
    sending = _SENDS if call.program == "curl" else _SENDS[3:]
    methods = parsed.values("--request", "--method", *["-X"] * (call.program == "curl"))
    sends = any(method.value.upper() not in _READING_METHODS for method in methods) or (
        any(name.startswith(sending) for name, _ in parsed.options) and not parsed.has("-G", "--get")
    )
    addresses = parsed.operands + parsed.values("--url")
    if sends and not all(LOOPBACK.fullmatch(address.value) for address in addresses):
        yield Concern(Level.RISK, "sends data to another machine", call.program)


def probe(call: Call) -> Iterator[Effect]:
    """A load tool or a client that sends whatever it is told to."""
    words = [argument.value for argument in call.arguments if not argument.value.startswith("-")]
    # With no URL among them, any word may be a host's name or a file of URLs.
    addresses = [word for word in words if _ADDRESS.fullmatch(word) or LOOPBACK.fullmatch(word)] or words
    if is_remote := not all(map(LOOPBACK.fullmatch, addresses)):
        yield reaches_another_machine(call)
    yield Reaches((), role="client", is_remote=is_remote)


def any_host(call: Call) -> Iterator[Effect]:
    """A client whose target is named in a file, or by options that we do not read."""
    yield reaches_another_machine(call)
    yield Reaches((), role="client", is_remote=True)


def reaches_another_machine(call: Call) -> Concern:
    return Concern(Level.RISK, "sends requests to another machine", call.program, unless_confined=True)


def gh(call: Call) -> Iterator[Effect]:
    arguments = call.arguments[count_globals([argument.value for argument in call.arguments], call.spec) :]
    if not arguments or arguments[0].value != "api":
        return
    parsed = parse_options(arguments[1:], specs()["gh api"])
    methods = [method.value.upper() for method in parsed.values("-X", "--method")]
    fields = [field.value for field in parsed.values("-f", "-F", "--field", "--raw-field", "--input")]
    is_query = [operand.value for operand in parsed.operands] == ["graphql"] and any(
        re.match(r"query=\s*(query\b|\{)", field) and "mutation" not in field for field in fields
    )
    if not is_query and (set(methods) - {"GET"} or (fields and not methods)):
        yield Concern(Level.RISK, "changes something on GitHub", "gh")


def rsync(call: Call) -> Iterator[Effect]:
    parsed = parse_options(call.arguments, call.spec)
    yield from table_effects(parsed, call.spec)
    if any(re.match(r"[^/]*:", operand.value) for operand in parsed.operands):
        yield Concern(Level.RISK, "copies to or from another machine", call.program)
    deletes = any(name.startswith("--del") for name, _ in parsed.options)
    if deletes and parsed.operands and not parsed.has("-n", "--dry-run"):
        yield Removes(parsed.operands[-1], recursive=True, own_job=True)
