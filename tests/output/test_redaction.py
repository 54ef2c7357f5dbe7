import base64
import html
import json
import re
import shlex
import string
import subprocess
import sysconfig
from pathlib import Path
from urllib.parse import quote, quote_plus

import pytest

from bashward.config import Config
from bashward.errors import ConfigError
from bashward.output import Redactor, find_placeholder, host_credentials
from tests.support.output import capture, followed, leaks, noise, private_key, shown

TOKEN = noise(22)
AWKWARD = f"{noise(7)}/+ &'\"$é?>{noise(9)}~~"
GITHUB = "ghp_" + noise(36)
ANTHROPIC = "sk-ant-" + "api03-" + noise(93) + "AA"
GOOGLE = "AIza" + noise(35)
KEY = private_key()


def redact(text, patterns=(), **secrets):
    return Redactor(secrets, patterns).redact(text)[0]


def test_a_named_secret_is_replaced_and_counted():
    redactor = Redactor({"T": TOKEN}, [])
    text = f"é {TOKEN}{TOKEN}\n"
    assert redactor.redact(text) == ("é [REDACTED:T][REDACTED:T]\n", 2)
    assert redactor.find(text) == [(2, 24, "[REDACTED:T]"), (24, 46, "[REDACTED:T]")]


def test_short_empty_and_overlapping_secrets():
    assert redact("pin 4711", P="4711", E="", B=" ") == "pin [REDACTED:P]"
    assert redact("<abcdefgh>", A="abcde", B="defgh") == "<[REDACTED:A]>"
    assert redact("1\n2\n3\n4\n5\n6\n7\n8\n", P="12345678") == "1\n2\n3\n4\n5\n6\n7\n8\n"


ENCODERS = [
    quote,
    quote_plus,
    json.dumps,
    repr,
    html.escape,
    shlex.quote,
    lambda value: quote(value, safe="$").replace("%2F", "%2f").replace("~", "%7E"),
    lambda value: quote(quote(value)),
    lambda value: json.dumps(value).replace("&", "\\u0026").replace("/", "\\/"),
]


@pytest.mark.parametrize("encode", ENCODERS)
def test_an_escaped_secret_is_masked(encode):
    text = redact(f"< {encode(AWKWARD)} >", S=AWKWARD)
    assert re.fullmatch(r"< .?\[REDACTED:S\].? >", text)


@pytest.mark.parametrize("command", ["export -p", "set", 'printf %q "$S"', 'set -x; : "$S"', "env"])
def test_a_secret_is_masked_as_bash_prints_it(command):
    environment = {"S": AWKWARD, "LC_ALL": "C.UTF-8", "PATH": "/usr/bin:/bin"}
    done = subprocess.run(["bash", "-c", f"exec 2>&1; {command}"], env=environment, capture_output=True)
    text = shown(done.stdout, secrets={"S": AWKWARD})
    assert "[REDACTED:S]" in text
    assert not leaks(AWKWARD, text)


@pytest.mark.parametrize("encode", [base64.b64encode, base64.urlsafe_b64encode, base64.encodebytes])
@pytest.mark.parametrize("before", [0, 1, 2, 40, 53, 54, 55, 56])
@pytest.mark.parametrize("secret", [noise(9), AWKWARD, noise(200)], ids=["short", "awkward", "long"])
def test_a_secret_is_masked_in_base64_at_any_offset(encode, before, secret):
    encoded = encode(b"\0" * before + secret.encode() + b"\0" * 9)
    for text in (shown(encoded, secrets={"S": secret}), followed(encoded, secrets={"S": secret}, chunk=5)):
        # Zero bytes encode as "A", and each edge of the secret shares one character with them.
        assert re.fullmatch(r"A*[^A]?\[REDACTED:S\][^A]?A*=*", text.replace("\n", ""))


@pytest.mark.parametrize("layout", ["{}\n", "{}\r\n", "    {}\n", "7:{}\n"])
def test_a_value_of_several_lines_is_masked(layout):
    lines = [noise(20, seed=seed) for seed in range(3)]
    data = "".join(map(layout.format, lines))
    for read in (shown, followed):
        text = read(f"<\n{data}>\n", secrets={"S": "\n".join(lines)}, chunk=3)
        assert re.fullmatch(r"<\n(.{0,4}\[REDACTED:S\]\n)+>\n", text)


def test_colours_do_not_hide_a_secret():
    data = (
        f"{TOKEN[:5]}\x1b[01;31m\x1b[K{TOKEN[5:9]}\x1b[m\x1b[K{TOKEN[9:]} {GITHUB[:9]}\x1b[1m{GITHUB[9:]}\n"
    )
    assert shown(data, secrets={"T": TOKEN}) == "[REDACTED:T] [REDACTED:github-pat]\n"


@pytest.mark.parametrize("length", range(6, len(TOKEN)))
def test_a_secret_that_the_output_starts_or_ends_in_is_masked(length):
    assert shown(f"a {TOKEN[:length]}", secrets={"T": TOKEN}) == "a [REDACTED:T]"
    assert shown(f"{TOKEN[-length:]} a\n", secrets={"T": TOKEN}) == "[REDACTED:T] a\n"


@pytest.mark.parametrize("length", range(12, len(TOKEN)))
def test_a_shortened_token_is_masked(length):
    assert redact(f"a {TOKEN[:length]} b", T=TOKEN) == "a [REDACTED:T] b"


@pytest.mark.parametrize("layout", ["{}", "{}\n", "a {} b\n"])
@pytest.mark.parametrize("known", [13, 18, 24, 30])
def test_masking_does_not_confirm_a_guess_at_the_next_character(layout, known):
    secrets = {"K": ANTHROPIC}
    right, wrong = (
        shown(layout.format(ANTHROPIC[:known] + guess), secrets=secrets) for guess in (ANTHROPIC[known], "_")
    )
    assert right.count("[REDACTED:K]") == wrong.count("[REDACTED:K]")
    assert len(right) == len(wrong)


def test_a_line_that_only_begins_like_a_secret_is_left():
    secrets = {"URL": f"postgres://app:{TOKEN}@db.example.com/app"}
    assert shown("postgres\n", secrets=secrets) == "postgres\n"


@pytest.mark.parametrize("start", [GITHUB[:20], ANTHROPIC[:25], f"https://bot:{TOKEN[:9]}"])
def test_an_unnamed_credential_that_the_output_ends_in_is_masked(start):
    assert not leaks(start[-8:], shown(f"a {start}"))


@pytest.mark.parametrize(
    "layout", ["{}", "é漢 '{}' é", "f({}, 1)", "/v1?key={}&a=1", "<k>{}</k>", "Use {}.\n", "A={}\0B=1"]
)
@pytest.mark.parametrize(
    "token", [GITHUB, ANTHROPIC, GOOGLE, "sk_live_" + noise(24)], ids=lambda token: token[:4]
)
def test_a_service_token_is_masked_wherever_it_stands(layout, token):
    assert re.sub(r"\[REDACTED:[\w-]+\]", "{}", redact(layout.format(token))) == layout


@pytest.mark.parametrize("encode", [base64.b64encode, base64.urlsafe_b64encode])
@pytest.mark.parametrize("lead", ["", "?>", "a ~~~"])
def test_a_service_token_is_masked_in_base64(encode, lead):
    harmless, encoded = (encode(f"{lead} {each}\n".encode()).decode() for each in ("words " * 9, GITHUB))
    assert redact(f"a: {harmless}\nb: {encoded}\nc: {harmless}") == (
        f"a: {harmless}\nb: [REDACTED:github-pat]\nc: {harmless}"
    )


def test_each_half_of_an_aws_key_is_masked_alone():
    key_id = "AKIA" + "7" + noise(15, string.ascii_uppercase + "234567")
    assert redact(f"id {key_id}") == "id [REDACTED:aws-access-token]"
    assert redact(f"aws_secret_access_key = {noise(40)}\n").endswith("= [REDACTED:aws-secret-access-key]\n")


def test_tokens_are_found_all_through_a_long_text():
    assert Redactor({}, []).redact(f"{'é' * 57} {GITHUB}\n" * 2000)[1] == 2000
    assert redact(f"curl -u bot:{TOKEN} example.com\n" * 300).count("[REDACTED:") == 300


@pytest.mark.parametrize(
    "layout",
    [
        "https://bot:{}@example.com/r.git",
        "https://{}@example.com/r.git",
        "redis://:{}@127.0.0.1:6379",
        "postgresql+asyncpg://a@b.example:{}@[::1]/db",
        "mqtt://u:p@{}@example.com",
        "Authorization: Bearer {}",
        "> authorization: bearer {}\r\n",
        '{{"Authorization": "Basic {}=="}}',
        "> X-Api-Key: {}",
        "s3://id:a/{}@bucket",
        "Proxy-Authorization: token {}",
        "got Bearer {} from the server",
        "\ud800 Bearer {}",
    ],
)
@pytest.mark.parametrize("secret", [TOKEN, noise(24, string.ascii_lowercase)], ids=["mixed", "letters"])
def test_a_credential_is_known_by_its_place(layout, secret):
    text, count = Redactor({}, []).redact(layout.format(secret))
    assert count == 1
    assert not leaks(secret, text)
    assert text.startswith(layout[:1])
    assert redact(text) == text


KEY_LAYOUTS = {
    "whole": "\n".join(KEY),
    "CRLF": "\r\n".join(KEY),
    "no footer": "\n".join(KEY[:-1]),
    "head": "\n".join(KEY[:4]),
    "no header": "\n".join(KEY[1:]),
    "tail": "\n".join(KEY[-4:]),
    "last line": "\n".join(KEY[-2:]),
    "one line": " ".join(KEY),
    "JSON": json.dumps({"key": "\n".join(KEY)}),
    "JSON without footer": json.dumps("\n".join(KEY[:5])),
    "diff": "\n".join(f"-{line}" for line in KEY),
    "indented": "\n".join(f"    {line}" for line in KEY),
    "numbered": "\n".join(f"{number:6}\t{line}" for number, line in enumerate(KEY)),
    "numbered tail": "\n".join(f"{number:6}\t{line}" for number, line in enumerate(KEY[-5:])),
    "line ends shown": "\n".join(f"{line}$" for line in KEY),
    "commented": "\n".join(f"# {line}" for line in KEY),
    "lines that start like hex": "\n".join([KEY[0], *(f"> 5/{line[2:]}" for line in KEY[1:-1])]),
    "last bytes": "\n".join(KEY)[-90:],
    "grep": "\n".join(f"keys/a.pem:{line}" for line in KEY),
    "source": "\n".join(f'  "{line}\\n" +' for line in KEY),
    "encrypted": "\n".join(
        [KEY[0], "Proc-Type: 4,ENCRYPTED", f"DEK-Info: AES-128-CBC,{'0F' * 16}", "", *KEY[1:6]]
    ),
    "body alone": "\n".join(["MIIEow" + "IBAAKCAQEA" + KEY[1][:48], *KEY[2:-1]]),
}


@pytest.mark.parametrize("key", KEY_LAYOUTS.values(), ids=KEY_LAYOUTS)
@pytest.mark.parametrize("read", [shown, followed])
def test_a_private_key_is_masked_in_any_layout(key, read):
    text = read(f"line before\n{key}\nline after\n", chunk=7)
    assert not leaks("".join(KEY[1:-1]), text)
    assert re.fullmatch(r"line before\n.*\[REDACTED:private-key\].*\nline after\n", text, re.DOTALL)


@pytest.mark.parametrize("kind", ["", "EC ", "OPENSSH ", "ENCRYPTED "])
def test_a_private_key_is_masked_wherever_it_is_cut(kind):
    lines = private_key(kind, size=200)
    key = "\n".join(lines) + "\n"
    for cut in range(len(key)):
        assert not leaks("".join(lines[1:-1]), shown(key[:cut]) + " " + shown(key[cut:])), cut


def test_a_private_key_is_masked_in_base64():
    encoded = base64.encodebytes("\n".join(KEY).encode()).decode()
    assert not leaks(encoded, shown(encoded))


ORDINARY = [
    "MAX_TOKENS=4096 Bearer ${KEY} db://{u}:{p}@{h}",
    "password = getpass()\nh = f'Bearer {key}'\ntoken = self.access_token",
    "Use Bearer authentication, or bearer OAuth2 tokens. Authorization: Bearer YOUR_ACCESS_TOKEN",
    'curl -H "Authorization: Bearer $TOKEN" -u "$USER:$PASS" https://example.com',
    "https://user:password@example.com https://u:${PASS}@example.com postgres://%s:%s@example.com",
    "https://u:<password>@example.com https://u:****@example.com https://u:{{ pass }}@example.com",
    "https://x-access-token:${{secrets.TOKEN}}@example.com redis://:#{pass}@example.com",
    "http://example.com:8080?to=a@example.com ssh://git@example.com:22/r git@example.com:r.git",
    "docker://node:20@sha256:9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08",
    '["http://example.com:80","a@example.com"]',
    '{"x-api-key": self.configuration_v2.key, "api-key": anthropic_api_key_2}',
    "http://example.com:8080/a/b2@c http://host:port/path@v1",
    "cache key: 9f86d081884c7d659a2feaa0c55ad015a3bf4f1b\n",
    'tenant_id = "95de633a-083e-42f5-b444-a4295d8e9314"\nregistry = "acme.jfrog.io"\n',
    '"secret": ResumptionTokenCheckUnavailableErrorType\n',
    f'BEGIN = "{KEY[0]}"\n\ndef is_key(text):\n    return text.startswith(BEGIN)\n\nEND = "{KEY[-1]}"\n',
    f"{KEY[0]}\n...\n{KEY[-1]}\n",
    "\n".join(KEY).replace("RSA PRIVATE KEY", "CERTIFICATE"),
]


@pytest.mark.parametrize("text", ORDINARY, ids=lambda text: text[:30])
def test_ordinary_text_is_left_alone(text):
    assert shown(text) == text
    assert followed(text, chunk=9) == text


def test_the_standard_library_is_left_alone():
    library = Path(sysconfig.get_path("stdlib"))
    redactor = Redactor({"T": TOKEN}, [])
    size, masked = 0, []
    for path in library.rglob("*.py"):
        # Its tests hold passwords and keys.
        if not {"site-packages", "dist-packages", "test"} & set(path.relative_to(library).parts):
            text = path.read_text(errors="replace")
            size += len(text)
            masked += [text[span.start : span.end] for span in redactor.find(text)]
    assert size > 5 << 20
    assert set(masked) <= {"pwd#module-pwd"}  # Python 3.14 has that under the key "pwd".


def test_a_pattern_masks_its_match_or_its_secret_group():
    patterns = [r"ACME-\d{4}", r"^pin=(?P<secret>\d+)$"]
    assert redact("ACME-1234\npin=12\n", patterns) == "[REDACTED:pattern]\npin=[REDACTED:pattern]\n"
    assert redact("x1", [r"x\d"]) == "[REDACTED:pattern]"


def test_a_pattern_across_lines_is_masked_live():
    assert followed("a\n<<\nb\n>>\nc\n", patterns=[r"(?s)<<.*?>>"], chunk=1) == "a\n[REDACTED:pattern]\nc\n"


@pytest.mark.parametrize(
    ("pattern", "cause"),
    [
        ("(a", "missing \\)"),
        ("a*", "empty text"),
        ("\bkey", "single quotes"),
        ("a{99999999999}", "too large"),
    ],
)
def test_a_bad_pattern_is_a_config_error(pattern, cause):
    with pytest.raises(ConfigError, match=f"redaction.patterns: .*{cause}"):
        Config(redaction={"patterns": [pattern]})


def test_placeholders_are_recognised():
    assert find_placeholder(f"echo {redact(TOKEN, **{'odd name]': TOKEN})} >.env") == "[REDACTED:odd_name_]"
    assert find_placeholder("echo [REDACTED] a[1:2]") is None


def test_host_credentials_are_those_of_the_api():
    environ = {
        "ANTHROPIC_API_KEY": TOKEN,
        "AWS_SESSION_TOKEN": AWKWARD,
        "ANTHROPIC_AUTH_TOKEN": "x",
        "HOME": "/home/a",
    }
    assert host_credentials(environ) == {"ANTHROPIC_API_KEY": TOKEN, "AWS_SESSION_TOKEN": AWKWARD}


@pytest.mark.parametrize("secret", [TOKEN, GITHUB, "\n".join(KEY)], ids=["named", "token", "key"])
@pytest.mark.parametrize("separator", [" ", "\n"])
def test_no_cut_leaves_a_part_of_a_secret(secret, separator):
    unit = secret + separator
    captured = capture(unit * (2_300_000 // len(unit)), secrets={"T": TOKEN}, chunk=65_521, keep=1 << 20)
    texts = [captured.excerpt(size, None).text for size in range(1000, 1030)]
    for text in (*texts, captured.kept().decode()):
        assert re.fullmatch(r"\s*\[.* bytes cut.*\]\s*", re.sub(r"\[REDACTED:[\w-]+\]", "", text))
