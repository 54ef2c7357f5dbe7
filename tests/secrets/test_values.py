"""Which values of a secret file are masked, and which are left for the model to read and edit."""

import json
import random
import re
import string

import pytest

from bashward.files.secret_names import listed_kind
from bashward.guards.secrets.values import secret_values
from bashward.output import Redactor
from bashward.output.named import Secret

A, B = "Sunflower-2031", "wqzt hbnd kkpr"
STATE = {
    "lineage": "3f2a8c1e-7b4d-4e9a-b1c6-5d8f0a2e4c71",
    "outputs": {"link": {"value": B, "sensitive": True}, "vpc": {"value": "vpc-0a1B2c3D4e5F6a7b8"}},
    "resources": [
        {
            "attributes": {"id": "db-K7Q2ZP9XW4MTR8", "arn": "arn:aws:rds:K7Q2ZP9XW4", "content": A},
            "sensitive_attributes": [[{"type": "get_attr", "value": "content"}]],
        }
    ],
}
ORDINARY = """
NODE_ENV=development
APP_NAME=Shop-Front-2
PORT=30001234
DB_HOST=db-7f3k2.internal.example.com
DB_PASSWORD=short1
POSTGRES_USER=shopfront
POSTGRES_PASSWORD=shopfront
DATABASE_URL=postgres://shopfront:shopfront@localhost:5432/shop_development
REDIS_PASSWORD=password123
SECRET_KEY=change-me-in-production
JWT_SECRET=supersecret
API_KEY=your-openai-key-here
OTHER_TOKEN=${GITHUB_TOKEN}
SMTP_PASS=<fill this in>
TOKEN_EXPIRY=86400000
AUTH_PROVIDER=keycloak
STORAGE_KEY=user_settings
NEXT_PUBLIC_STRIPE_KEY=pk_test_51Hx9QkLm2Zt7Vb
MODEL=claude-sonnet-4-5
LLM=gpt-4o-mini
GOOGLE_APPLICATION_CREDENTIALS=./keys/service.json
SSL_KEY=/etc/ssl/private/shop.key
ADMIN=Alice2@example.com
ALLOWED_HOSTS=localhost,127.0.0.1
# token: optional
"""


def values(name, text):
    data = text if isinstance(text, bytes) else text.encode()
    return secret_values(data, listed_kind(name), name)


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        (".env", f"export DB_PASSWORD={A} # ours\r\nSMTP_PASS='{B}'\r\n", {A, B}),
        (".env", f"BILLING={A}\n# OLD_PASSWORD=Tulip-1999x\n", {A, "Tulip-1999x"}),
        (".env", f"not a setting\nPASSWORD={A}\nTOKEN='{B}\n", {A, B}),
        (".env", f"PASSWORD=\u201c{A}\u201d\n", {A, f"\u201c{A}\u201d"}),
        (".env", f"PASSWORD={A}\n".encode("utf-16"), {A}),
        (".env", f"PASSWORD={A}\n".encode() + f"TOKEN={B}\r\n".encode("utf-16-le"), {A, B}),
        (".npmrc", f"//host/:_authToken={A}\n//host/:_authToken=Tulip-7716\n", {A, "Tulip-7716"}),
        ("secrets.yml", f"password: {A}\npassword: {B}\n", {A, B}),
        ("settings.xml", f"\n<?xml version='1.0'?><server><password>{A}</password></server>", {A}),
        ("credentials (1).json", f'{{"client_secret": "{A}"}}', {A}),
        ("secrets copy 2.yml", f"password: {A}", {A}),
        (".env - Copy", f"PASSWORD={A}", {A}),
        ("prod.env.txt", f"PASSWORD={A}", {A}),
        (".env", r'PASSWORD="Sun\"flower-2031"', {'Sun"flower-2031', r"Sun\"flower-2031"}),
        ("prod.env", "DATABASE_URL=mysql://shop:Sun%40flower9@db/shop", {"Sun%40flower9", "Sun@flower9"}),
        ("a/.env.local~", f"DB=Server=db;User Id=shopuser;Password={A};", {A}),
        (
            ".env",
            "HOOK_URL=https://hooks.example.com/T01/x7Kq2Zp9Xw4MtR8bN3vLc5Hd",
            {"x7Kq2Zp9Xw4MtR8bN3vLc5Hd"},
        ),
        (".env", f"""ACCOUNT='{{"type": "service_account", "secret": "{B}"}}'""", {B}),
        ("config/master.key", "74254770f58904dba41ecccc3fc1626e", {"74254770f58904dba41ecccc3fc1626e"}),
        (".pgpass", "# note\ndb.example.com:5432:prod:admin:Sun\\:flower9\n", {"Sun:flower9"}),
        (".netrc", f'machine a login somebody password {A}\nmachine b password "{B}"', {A, B}),
        (".pypirc", f"[corp]\nusername = somebody\npassword: {A}\n", {A}),
        (".npmrc", f"registry=https://npm.example.com/\n//npm.example.com/:_authToken={A}\n", {A}),
        (".git-credentials", f"https://me:{A}@example.com\n", {A}),
        (
            ".docker/config.json",
            '{"auths": {"a": {"auth": "bWU6VHVsaXAtMTk5OXg="}}}',
            {"bWU6VHVsaXAtMTk5OXg=", "Tulip-1999x"},
        ),
        ("terraform.tfstate.backup", json.dumps(STATE), {A, B}),
        ("terraform.tfstate", f'{{"password": "{A}", "half', {A}),
        ("a.auto.tfvars", f'region = "eu-west-1"\nlogins = {{\n  db_password = "{B}",\n}}\n', {B}),
        ("config/secrets.yml", f"a: &a\n  password: {B}\n  host: database1\nb: [*a, *a]\n", {B}),
        ("config/database.yml", f"x: <%= y ? a: b %>: :\n  password: {A}\n", {A}),
        ("secret.yaml", f"env:\n- name: DB_PASSWORD\n  value: {B}\n- name: CITY\n  value: Amsterdam\n", {B}),
        ("settings.xml", f"<s><username>somebody</username><password>{A}</password></s>", {A}),
        ("wp-config.php", f"define( 'DB_PASSWORD', '{B}' );\ndefine('DB_NAME', 'shopfront');", {B}),
        ("local_settings.py", f"SECRET_KEY = settings.OTHER_KEY\nD = {{'PASSWORD': '{A}'}}", {A}),
        (
            "cert.pem",
            "-----BEGIN CERTIFICATE-----\nx7Kq2Zp9Xw4MtR8bN3vLc5Hdx7Kq\n-----END CERTIFICATE-----",
            set(),
        ),
        ("slides.key", b"PK\0\0x7Kq2Zp9Xw4MtR8b", set()),
        (".env", ORDINARY, set()),
        ("a.tfvars", f'/* token = x */\ndb_password = <<-EOT\n  {B}\n  EOT\ncity = "Amsterdam"\n', {B}),
        ("a.tfvars", f'// all\napi_tokens = [\n  "{A}", # ours\n  "{B}",\n]\n', {A, B}),
        ("a.tfvars", f'env = [{{\n name = "DB_PASSWORD"\n value = "{B}"\n}}]\nsecret = "{A}', {A, B}),
        ("secrets.json", '{"password": 839204756123, "created": 1767177000123}', {"839204756123"}),
        (".env", "PASSWORD='k3=Zp;q9=Lm2x'\nAPI_KEY_PROD=sunflower77", {"k3=Zp;q9=Lm2x", "sunflower77"}),
        (".env", f"DB=jdbc:sqlserver://db:1433;user=somebody;password={A};encrypt=true", {A}),
        (".env", f"DB=jdbc:oracle:thin:scott/{A}@db:1521:shop", {A}),
        (".env", f'JAVA_OPTS="-Xmx1g -Ddb.password={A} -Duser.city=Amsterdam"', {A}),
        (".env", f'AUTH_HEADER="Bearer {A}"\nMNEMONIC="{B}"', {A, B}),
        (".env", f"API_KEYS={A},Tulip-1999x", {f"{A},Tulip-1999x", A, "Tulip-1999x"}),
        (".env", "TOPICS=arn:aws:sns:eu-west-1:1:ShopOrders2\nPASSWORD=${OTHER:-Fallback-22}", set()),
        (".envrc", f"export CITY=Amsterdam DB_PASSWORD='{B}'; export PORT=1", {B}),
        (".my.cnf", f"[client]\nskip-ssl\npassword={B} # ours", {B, f"{B} # ours"}),
        ("config/database.yml", f"pool: <%= a ? b: c %>\npassword: {B}\n", {B}),
        ("compose.override.yaml", f"db:\n  environment:\n  - DB_PASSWORD={A}\n  - CITY=Amsterdam\n", {A}),
        ("local_settings.py", f"SECRET_KEY: str = '{A}'\nTOKEN = (\n    '{B}'\n)", {A, B}),
        ("id_ed25519_work", f"-----BEGIN PRIVATE KEY-----\n{'x7Kq2Zp9' * 4}\n-----END", {"x7Kq2Zp9" * 4}),
    ],
)
def test_each_format_gives_its_secrets_and_nothing_else(name, text, expected):
    assert set(values(name, text)) == expected


def test_generated_passwords_are_found_whatever_their_punctuation():
    rng, alphanumeric = random.Random(0), string.ascii_letters + string.digits
    for alphabet in (alphanumeric + "+/", alphanumeric + re.sub("['\\\\]", "", string.punctuation)):
        passwords = {"".join(rng.choices(alphabet, k=rng.randint(12, 50))) for _ in range(1000)}
        assert (
            passwords - values(".env", "".join(f"PASSWORD='{each}'\n" for each in passwords)).keys() == set()
        )


def test_a_placeholder_is_named_after_the_key_unless_that_could_be_secret():
    assert values(".env", f"DB_PASSWORD={A}") == {A: "DB_PASSWORD"}
    assert values("secrets.json", f'{{"x7Kq2Zp9Xw4MtR8b": "{A}"}}') == {A: "secrets.json"}


@pytest.mark.parametrize(
    "name", [".env", "a.tfstate", "secrets.yml", "a.tfvars", "settings.xml", ".pypirc", ".pgpass"]
)
def test_a_file_that_a_command_made_to_hurt_raises_nothing(name):
    rng = random.Random(1)
    bomb = "a: &a [x, x]\n" + "".join(
        f"k{n}: &{'a' * (n + 2)} [*{'a' * (n + 1)}, *{'a' * (n + 1)}]\n" for n in range(60)
    )
    noise = ["".join(rng.choices("\"'{}[]<>:=#&*!\\\n a1,-\udc80", k=200)) for _ in range(40)]
    for text in ["[" * 2_000, "a=" + "{" * 2_000, "<a>" * 2_000, "? [a]: b", "a=" + "9" * 5000, bomb, *noise]:
        assert all(len(value) >= 8 for value in values(name, text.encode(errors="surrogateescape")))


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        *[
            (name, "hide")
            for name in (
                ".env",
                "a/b/.env.test.local",
                "PROD.ENV",
                ".env.bak",
                "#.env#",
                "x/.aws/credentials",
            )
        ],
        *[
            (name, "mask")
            for name in ("config/master.key", "a.tfstate.backup", "default.tfvars", ".envrc", ".npmrc~")
        ],
        *[
            (name, "example")
            for name in (
                ".env.example",
                "example.env",
                "env.sample",
                "a.tfvars.example",
                "wp-config-sample.php",
            )
        ],
        *[
            (name, None)
            for name in (".env.d.ts", "environment.py", "credentials", "node_modules/a/.env", "id_rsa.pub")
        ],
    ],
)
def test_the_list_of_names(name, expected):
    kind = listed_kind(name)
    assert (kind and ("example" if kind.is_example else "hide" if kind.hide else "mask")) == expected


def test_a_part_of_a_files_value_is_masked_unless_it_reads_as_words():
    redactor = Redactor({}, by_looks=False)
    redactor.add(
        Secret("K", value, "warily") for value in ("authentication-9f3Kq-password", "x7Kq2Zp9Xw4MtR8bN3vL")
    )
    assert redactor.find_in_output("password = authenticate(authentication") == []
    assert redactor.redact("key x7Kq2Zp9X and so on")[0] == "key [REDACTED:K] and so on"
