"""The settings in a secret file, whatever its format. Pure.

A command may have written the file, so no parser here expands a reference or builds an object. Each library
is imported on first use, since most workspaces need none of them.
"""

import contextlib
import io
import json
import re
import shlex
import tomllib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from bashward.host.pacing import give_way

_LONGEST_FOR_SLOW_PARSERS = 256 << 10
"""Characters. Beyond them, only JSON is parsed."""
_LONGEST_SHELL_LINE = 8192
_ASSIGNMENT = re.compile(
    r"""(?<![\w.-])(?P<key>[\w.-]{1,80}+)["']?\]?(?::[ ]\w++(?=[ ]=))?[ \t]*+(?:=>|[:=,])[ \t]*+"""
    r"""(?:(?:\(\s{0,80}+|[bru])(?=["']))?"""
    r"""(?:"(?P<double>(?:[^"\\\n]|\\.){0,4096}+)"|'(?P<single>[^'\n]{0,4096}+)'"""
    r"""|(?P<bare>[^\s"'(),;{}]{1,4096}+)(?=[ \t\r]*+(?:$|\#)))""",
    re.MULTILINE,
)
_HCL_TOKEN = re.compile(
    r"""(?:\#|//).*+|/\*(?s:.*?)(?:\*/|\Z)|(?P<open>[\[{])|(?P<close>[\]}])"""
    r"""|<<-?(?P<mark>\w++)\r?\n(?P<lines>(?s:.*?))(?:^[ \t]*+(?P=mark)\r?$|\Z)"""
    r"""|(?:"(?P<string>(?:[^"\\\n]|\\.)*+)"?|(?P<word>[\w.-]++))(?P<is_key>[ \t]*+[=:])?""",
    re.MULTILINE,
)
_COMMENT = re.compile(r"^[ \t]*+(?:[#;]|//\s).*", re.MULTILINE)
_PRIVATE_KEY = re.compile(r"PRIVATE KEY(?: BLOCK)?-----([\w\s+/=]++)")
_SOURCE_CODE = ("py", "php", "exs", "js", "rb")
_INI, _YAML, _XML = ("ini", "cfg", "conf", "properties"), ("yaml", "yml"), ("xml", "config")
_LAST_KEY_WINS = (*_INI, *_YAML, "json")
"""Their parsers drop the earlier values of a repeated key, which `cat` still shows."""
_ELEMENT = re.compile(r"<([\w.-]{1,80}+)>([^<&]{1,4096}+)</")
_CURLY_QUOTES = "\u2018\u2019\u201c\u201d"
_UNCLOSED_QUOTE = re.compile(r"""=(["'])[^"'\r\n]*+(?=\r?$)""", re.MULTILINE)
_PASSWORD = ("password",)


class Setting(NamedTuple):
    keys: tuple[str, ...]
    """Its key, after that of the table which holds it, if any. Empty if nothing says what the value is."""
    value: str
    in_comment: bool = False


def read_settings(text: str, format: str) -> Iterator[Setting]:
    """A file that is half written, or is a template for its format, is read line by line."""
    parse = _PARSERS.get(format)
    try:
        is_parsed = parse is not None and (len(text) <= _LONGEST_FOR_SLOW_PARSERS or format == "json")
        settings = list(parse(text)) if parse and is_parsed else []
    except (ValueError, SyntaxError, RecursionError):
        is_parsed = False
    if not is_parsed:
        yield from _assignments(text, bare=format not in _SOURCE_CODE)
    else:
        yield from settings
    if is_parsed and format in _LAST_KEY_WINS and len(text) <= _LONGEST_FOR_SLOW_PARSERS:
        keys = {key.rpartition(":")[2] for each in settings for key in each.keys[-1:]}
        yield from (each for each in _assignments(text) if each.keys[0] in keys)
    # Even in a file that does not parse, and in a comment.
    for element in _ELEMENT.finditer(text) if format in _XML else ():
        yield Setting((element[1],), element[2].strip())
    # People keep the other environment's password there.
    for comment in _COMMENT.finditer(text):
        yield from (each._replace(in_comment=True) for each in _assignments(comment[0]))


def private_key_lines(text: str) -> Iterator[str]:
    """`sed` and `grep` show these without the header by which a key is known."""
    for body in _PRIVATE_KEY.findall(text):
        yield from (line for line in body.split() if len(line) >= 24)


def _assignments(text: str, *, bare: bool = True) -> Iterator[Setting]:
    for match in _ASSIGNMENT.finditer(text):
        give_way()
        if value := match["double"] or match["single"] or (match["bare"] if bare else ""):
            yield Setting((match["key"],), value)
        if match["double"] and (unescaped := re.sub(r'\\(["\\$])', r"\1", value)) != value:
            yield Setting((match["key"],), unescaped)


def _dotenv(text: str) -> Iterator[Setting]:
    from dotenv.parser import parse_stream

    for binding in parse_stream(io.StringIO(text)):
        give_way()
        written = binding.original.string
        if binding.key and binding.value:
            yield Setting((binding.key,), binding.value)
            # Loaders differ on escapes, and `cat` shows the value as it is written.
            if binding.value not in written:
                yield from _assignments(written)
            if binding.value[0] in _CURLY_QUOTES:  # A word processor has been at it.
                yield Setting((binding.key,), binding.value.strip(_CURLY_QUOTES))
        elif binding.error:
            yield from _assignments(_UNCLOSED_QUOTE.sub(r"\g<0>\1", written))
        yield from _shell_assignments(written)


def _shell_assignments(line: str) -> Iterator[Setting]:
    """`export A=1 B=2; C=3` is one value to a loader, and three to the shell that reads `.envrc`."""
    if line.count("=") < 2 or len(line) > _LONGEST_SHELL_LINE:
        return
    lexer = shlex.shlex(line, posix=True, punctuation_chars=";")
    lexer.whitespace_split = True
    with contextlib.suppress(ValueError):
        pairs = [word.split("=", 1) for word in lexer if re.match(r"\w+=", word)]
        if len(pairs) > 1:
            yield from (Setting((key,), value) for key, value in pairs)


def _hcl(text: str) -> Iterator[Setting]:
    """Terraform's variables are literals alone. The library for HCL takes seconds to build its grammar."""
    top: dict[str, object] = {}
    open_nodes: list[dict[str, object] | list[object]] = [top]
    key = ""
    for token in _HCL_TOKEN.finditer(text):
        give_way()
        parent = open_nodes[-1]
        value: Any = token["string"] or token["word"] or token["lines"]
        if token["is_key"]:
            key = value or ""
        elif token["close"] and parent is not top:
            open_nodes.pop()
        elif value or token["open"]:
            if token["open"]:
                open_nodes.append({} if token["open"] == "{" else [])
                value = open_nodes[-1]
            elif token["string"] and "\\" in value:
                value = [value, re.sub(r'\\(["\\])', r"\1", value)]
            if isinstance(parent, list):
                parent.append(value)
            else:
                parent[key] = [parent[key], value] if key in parent else value
    return _leaves(top)


def _ini(text: str) -> Iterator[Setting]:
    import configparser

    # A key of .npmrc has a colon in it.
    for delimiters in (("=",), ("=", ":")):
        parser = configparser.RawConfigParser(
            delimiters=delimiters, strict=False, default_section="\n", allow_no_value=":" in delimiters
        )
        parser.optionxform = str  # type: ignore[assignment, method-assign]
        try:
            parser.read_string("[top]\n" + "\n".join(map(str.strip, text.splitlines())))
        except configparser.Error:
            continue
        for section in parser.sections():
            for key, value in parser.items(section):
                # Programs differ on whether a comment can follow a value.
                for reading in {value, re.split(r"\s[#;]", value)[0]} if value else ():
                    yield Setting((key,), reading.strip().strip("\"'"))
        return
    raise ValueError("not an INI file")


def _yaml(text: str) -> Iterator[Setting]:
    import yaml

    class PacedLoader(yaml.BaseLoader):
        def get_token(self) -> Any:
            give_way()
            return super().get_token()

    try:
        # Rails fills in its `<%= ... %>` before it parses, and the code in there need not be YAML.
        documents = list(yaml.load_all(re.sub(r"<%=.{0,400}?%>", "${ERB}", text), PacedLoader))
    except yaml.YAMLError as error:
        raise ValueError("not YAML") from error
    return _leaves(documents)


def _xml(text: str) -> Iterator[Setting]:
    from xml.etree import ElementTree

    if "<!ENTITY" in text:
        raise ValueError("entities could expand without bound")
    for element in ElementTree.fromstring(text).iter():
        yield Setting((element.tag.rpartition("}")[2],), (element.text or "").strip())
        yield from _leaves(element.attrib)


def _leaves(document: object) -> Iterator[Setting]:
    waiting: list[tuple[tuple[str, ...], object]] = [((), document)]
    seen = set()  # YAML's aliases make one table appear any number of times.
    while waiting:
        give_way()
        keys, node = waiting.pop()
        if isinstance(node, str) or type(node) is int:
            yield Setting(keys, str(node))
        elif isinstance(node, dict | list) and id(node) not in seen:
            seen.add(id(node))
            waiting += _entries(keys, node) if isinstance(node, dict) else [(keys, item) for item in node]


def _entries(keys: tuple[str, ...], table: dict[Any, Any]) -> Iterator[tuple[tuple[str, ...], object]]:
    """Each entry, under the keys that say best what it is."""
    name = table.get("name") or table.get("key")
    for key, value in table.items():
        if key == "value" and table.get("sensitive") is True:  # an output of Terraform's
            yield (*keys[-1:], "secret"), value
        elif key == "value":
            yield ((name,) if isinstance(name, str) else keys), value
        elif key == "key" and "value" in table:
            yield ("name",), value
        elif key in ("data", "stringData") and table.get("kind") == "Secret":  # of Kubernetes
            yield ("secret",), value
        elif (
            key == "result" and "min_special" in table and "bcrypt_hash" in table
        ):  # Terraform's random_password
            yield _PASSWORD, value
        else:
            yield (*keys[-1:], str(key)), value
    attributes, sensitive = table.get("attributes"), table.get("sensitive_attributes")
    if isinstance(attributes, dict) and isinstance(sensitive, list):
        for route in sensitive:
            match route:
                case [{"value": str(attribute)}] if isinstance(attributes.get(attribute), str):
                    yield (attribute, "secret"), attributes[attribute]


def _netrc(text: str) -> Iterator[Setting]:
    """The standard library's reader takes only a file's name, and follows links."""
    for match in re.finditer(r'(?<!\S)(?:password|account)\s++(?:"((?:[^"\\\n]|\\.)*+)"|(\S++))', text):
        yield Setting(_PASSWORD, match[2] or re.sub(r"\\(.)", r"\1", match[1]))


def _pgpass(text: str) -> Iterator[Setting]:
    for match in re.finditer(
        r"^(?!#)(?:(?:[^:\\\n]|\\.)*+:){3}((?:[^:\\\n]|\\.)*+):(.+)", text, re.MULTILINE
    ):
        yield Setting(("user",), match[1])
        yield Setting(_PASSWORD, re.sub(r"\\(.)", r"\1", match[2].strip()))


def _bare(text: str) -> Iterator[Setting]:
    """A file that is one secret, a PEM file, or a list of tokens or URLs."""
    lines = [line.strip() for line in text.splitlines() if line.strip() and not line.startswith("#")]
    if "-----BEGIN" in text:
        yield Setting((), text)
    elif len(lines) == 1:
        yield Setting(("secret",), lines[0])
    else:
        yield from (Setting((), line) for line in lines)
        yield from _assignments(text)


_PARSERS: dict[str, Callable[[str], Iterator[Setting]]] = {
    "json": lambda text: _leaves(json.loads(text)),
    "toml": lambda text: _leaves(tomllib.loads(text)),
    "hcl": _hcl,
    "pem": lambda text: iter([Setting((), text)] if "-----BEGIN" in text else []),
    "netrc": _netrc,
    "pgpass": _pgpass,
    **dict.fromkeys(("dotenv", "env"), _dotenv),
    **dict.fromkeys(_INI, _ini),
    **dict.fromkeys(_YAML, _yaml),
    **dict.fromkeys(_XML, _xml),
    "bare": _bare,
}
