"""Random values under a name that says secret, and what must stay as it is."""

import string
import uuid

import pytest

from bashward.output import Redactor
from tests.support.output import followed, leaks, noise, shown

VALUES = {
    "mixed": noise(16),
    "long": noise(64),
    "hex": noise(32, "0123456789abcdef"),
    "upper": noise(26, string.ascii_uppercase + "234567"),
    "base64": noise(20) + "+/" + noise(21) + "=",
    "prefixed": "prod-service_" + noise(18),
    "uuid": str(uuid.UUID(noise(32, "0123456789abcdef"))),
}
FORMS = r"""
    DB_PASSWORD=@
    export WEATHER_API_KEY="@"
    declare -x STRIPE_KEY='@'
    PGPASSWORD=@ psql -h db
    SECRET_KEY_BASE=@ # rotated in May
    .env:3:SMTP_PASS=@
    +GITHUB_PAT=@
    ENV NPM_TOKEN @
    //registry.example.com/:_authToken=@
    db:↵  password: @↵  port: 5432
    clientSecret: >-↵  @
    - name: API_TOKEN↵  value: "@"
    {"name": "DB_PASSWORD", "value": "@"}
    spring.datasource.password = @
    {"access_token":"@","expires_in":3600}
    {\"refreshToken\": \"@\"}
    {"auths": {"example.com": {"auth": "@"}}}
    "api_keys": ["@", "@"]
    {'model': 'small', 'api_key': '@'}
    Settings(user='bot', password='@')
    {:secret=>"@"}
    [('x-auth-token', b'@')]
    os.environ["APP_SECRET"] = "@"
    api_key: str = "@"
    <password>@</password>
    <add key="ApiKey" value="@" />
    Server=db;User Id=sa;Password=@;Encrypt=true
    host=db user=app password=@ sslmode=require
    jdbc:postgresql://db/app?user=app&password=@&ssl=true
    app:@@tcp(db:3306)/app
    deploy --token @ --verbose
    deploy --client-secret=@
    ["deploy", "--api-key", "@"]
    java -Ddb.password=@ -jar app.jar
    mysql -u root -p@ app
    docker login -u bot -p @ example.com
    machine example.com login bot password @
    GET /v1/quote?symbol=ABC&apikey=@ HTTP/1.1
    https://example.com/map?key=@&z=3
    https://example.com/blob?sv=2024&sig=@
    > Cookie: theme=dark; _app=@; lang=en
    < Set-Cookie: sid=@; Path=/; HttpOnly
    PRIVATE-TOKEN: @
    curl -b 'session=@' example.com
    DRIVER={ODBC};UID=sa;PWD=@;
    Ocp-Apim-Subscription-Key: @
    Authorization: ApiKey @
    Your API key: @
    bad token api_token: @
    {"cache_key": "https://example.com/?api_key=@"}
"""


@pytest.mark.parametrize("value", VALUES.values(), ids=VALUES)
def test_a_random_value_under_a_secret_name_is_masked_and_nothing_else(value):
    wrong = []
    for form in FORMS.strip().splitlines():
        form = form.strip().replace("↵", "\n").replace("@", "\0").replace("\0\0", "\0@") + "\n"
        text = form.replace("\0", value)
        masked = [text[span.start : span.end] for span in Redactor({}).find(text)]
        if masked != [value] * form.count("\0") or leaks(value, followed(text, chunk=7)):
            wrong.append((text, masked))
    assert wrong == []


@pytest.mark.parametrize("value", ["x7&Qm;2(Lp,9zR!", "Tr0ub4dor&3x#K", "9$kL{2m]Qz<7wB"])
@pytest.mark.parametrize("form", ["DB_PASSWORD={}\n", "  password: {}\n", '"password": "{}",\n'])
def test_a_password_with_punctuation_is_masked_whole(form, value):
    assert shown(form.format(value)) == form.format("[REDACTED:secret]")


@pytest.mark.parametrize(("length", "most"), [(12, 15), (16, 3), (24, 1), (40, 0)])
def test_few_of_a_thousand_generated_passwords_pass_for_words(length, most):
    text = "".join(f"PASSWORD={noise(length, seed=seed)}\n" for seed in range(1000))
    assert Redactor({}).redact(text)[1] >= 1000 - most


HASH = noise(40, "0123456789abcdef")
ORDINARY = f"""
    COMMIT={HASH} key={HASH} cacheKey={HASH} token_hash={HASH} "key": "{HASH[:32]}"
    GPG_KEY={HASH.upper()} PUBLIC_KEY={noise(24)} key_id={noise(20)} nextPageToken={noise(24)}
    "session_id": "{VALUES["uuid"]}", "idempotency_key": "{VALUES["uuid"]}"
    password: $2b$12${noise(53)}
    "js-tokens": "sha512-{noise(86)}=="
    {HASH[:7]} Revert the token {HASH}
    token = self.oauth2_token_v2; password = getpass.getpass(); key = b64decode(x509Key)
    secret = OAuth2PasswordBearer; token: Optional[str] = None; auth = HTTPBasicAuth
    const apiKey = process.env.S3_API_KEY_V2;
    PASSWORD=${{DB_PASSWORD:-x9}} TOKEN=$(cat /run/k8s/t0k3n) api_key: "{{{{ vault_k8s_v2 }}}}"
    API_KEY=your-api-key-here SECRET_KEY=change-me-in-production token: xxxxxxxxxxxxxxxx
    password: myPassword123, token: "test-token-1234567890", key: AES256_GCM_SHA384
    secretName: tls-cert-v2 private_key: /etc/ssl/k8s/x509.pem token_url: https://example.com/oauth2/v4
    PWD=/tmp/tmpx8f3ks9d author: jQ8xZk2Lw9 tokenizer=gpt2Bpe50k MAX_TOKENS=40960000
    postgres://postgres:postgres@localhost:5432/test mysql://root:root@db/app amqp://guest:guest@rabbit/
    mongodb://root:example@mongo:27017/ postgresql://shop:shop@127.0.0.1/shop POSTGRES_PASSWORD=postgres
    image: acme/auth:{HASH} auth-service: {HASH} token: 0x{HASH} AUTH0_DOMAIN=dev-x8k2p9q7.auth0.com
    PASSWORD_HASHERS = ['django.contrib.auth.hashers.PBKDF2PasswordHasher']
    password: blahblahblah KEY_CONST "\\x73\\x65\\x72\\x76"
    curl -u admin:admin http://localhost:3000 pip install sk-learn-extra-compatibility-layer
"""


@pytest.mark.parametrize("line", ORDINARY.strip().splitlines(), ids=lambda line: line.strip()[:20])
def test_source_hashes_and_stock_logins_are_left_alone(line):
    assert shown(line + "\n") == line + "\n"


def test_a_login_that_is_not_stock_is_masked():
    assert shown("postgres://shop:shop@db.example.com/shop\n").count("[REDACTED:") == 1
    assert shown("postgres://postgres:hunter2@localhost/shop\n").count("[REDACTED:") == 1


def test_a_key_with_the_common_prefix_is_masked_in_any_form():
    assert shown(f"using sk-ws-K.{noise(7)}.{noise(30)}.\n") == "using [REDACTED:api-key].\n"


def test_kept_values_are_never_masked():
    kept, other, github = noise(20), noise(21), "ghp_" + noise(36)
    redactor = Redactor({"T": kept}, [r"ACME-\d+"], keep=[kept, github, "ACME-1", other[:8]])
    text = f"TOKEN={kept} {github} ACME-1 https://a:{kept}@example.com curl -u a:{kept} example.com\n"
    text += f"mongodb://app:{github}@db.acme.io:27017/\n"
    assert redactor.redact(text) == (text, 0)
    assert redactor.redact(f"TOKEN={other} ACME-12")[1] == 2


@pytest.mark.parametrize("layout", ["ghp_{}\n", "TOKEN=ghp_{}\n", "key={}\n", f"key={HASH} ghp_{{}}\n"])
def test_text_that_is_thick_with_tokens_loses_none(layout):
    text = "".join(layout.format(noise(36, seed=seed)) for seed in range(3000))
    masked, count = Redactor({}).redact(text)
    assert count == 3000
    assert masked.count(HASH) == text.count(HASH)


def test_a_pattern_that_takes_too_long_masks_the_line_that_it_could_not_search():
    text = f"one ab\n{'a' * 60}\nthree\n"
    assert (
        shown(text, patterns=["(a|aa)+b$"]) == "one [REDACTED:pattern]\n[REDACTED:pattern-too-slow]\nthree\n"
    )
