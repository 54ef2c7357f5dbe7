"""Why a request failed, in words that say what to do about it."""

import re
from enum import Enum, auto

from bashward.agent.models import needs_retention
from bashward.agent.platforms import Platform
from bashward.errors import BashwardError


class ModelError(BashwardError):
    """The API gave no usable reply. The history is intact, and `__cause__` is the SDK's exception."""


class Fault(Enum):
    CREDENTIALS = auto()
    FORBIDDEN = auto()
    RETENTION = auto()
    MODEL = auto()
    BASE_URL = auto()
    RATE_LIMIT = auto()
    OVERLOAD = auto()
    TOO_LARGE = auto()
    CONTEXT_FULL = auto()
    CONTEXT_EDITS = auto()
    BETA = auto()
    BUILT_IN_TOOL = auto()
    REJECTED = auto()
    SERVER = auto()
    UNREACHABLE = auto()
    BROKEN_STREAM = auto()
    UNSENT = auto()


_BY_STATUS = {
    401: Fault.CREDENTIALS,
    403: Fault.FORBIDDEN,
    404: Fault.MODEL,
    413: Fault.TOO_LARGE,
    429: Fault.RATE_LIMIT,
    503: Fault.OVERLOAD,
    529: Fault.OVERLOAD,
}
# These all come as HTTP 400, with no code that tells them apart. An unmatched one is still reported in full.
_BY_WORDS = {
    r"(prompt|input) is too long|exceeds? .*context (limit|size|window|length)": Fault.CONTEXT_FULL,
    r"context[_ -]management|compact|clear_tool_uses|beta flag|anthropic.beta": Fault.CONTEXT_EDITS,
    r"model identifier|on-demand throughput|(unknown|invalid) model": Fault.MODEL,
    r"bash_20\d+|text_editor_20\d+": Fault.BUILT_IN_TOOL,
}
_RETENTION = re.compile(r"data[ _-]?(retention|shar(e|ing))|retention (mode|period|polic)", re.IGNORECASE)
_UNSENDABLE_KEY = "Illegal header value|The credential for"


def classify(error: Exception, *, streaming: bool) -> Fault:
    """`streaming`: the reply had begun, so the SDK has not retried and the status is 200."""
    import anthropic

    if isinstance(error, anthropic.APIStatusError) and _RETENTION.search(str(error)):
        return Fault.RETENTION
    if streaming:
        if re.search("invalid_request_error|validationException", str(error)):
            return _by_words(error)
        overloaded = re.search("overloaded|throttl|unavailable", str(error), re.IGNORECASE)
        return Fault.OVERLOAD if overloaded else Fault.BROKEN_STREAM
    if isinstance(error, anthropic.APIStatusError):
        status = error.status_code
        if status == 404 and "/v1/v1/" in error.request.url.path:
            return Fault.BASE_URL
        return _BY_STATUS.get(status) or (Fault.SERVER if status >= 500 else _by_words(error))
    if isinstance(error, anthropic.APIConnectionError):
        return (
            Fault.CREDENTIALS
            if re.search(_UNSENDABLE_KEY, f"{error} {error.__cause__}")
            else Fault.UNREACHABLE
        )
    about_credentials = re.search(
        r"credential|authenticat|\.auth\.|botocore|project_id|workspace_id",
        f"{type(error)} {error}",
        re.IGNORECASE,
    )
    return Fault.CREDENTIALS if about_credentials else Fault.UNSENT


def blames(error: Exception, beta: str) -> bool:
    """Whether the server's words name that beta, and not merely one that begins or ends like it."""
    return bool(beta and re.search(rf"(?<![\w-]){re.escape(beta)}(?![\w-])", str(error)))


def _by_words(error: Exception) -> Fault:
    matches = (fault for words, fault in _BY_WORDS.items() if re.search(words, str(error), re.IGNORECASE))
    return next(matches, Fault.REJECTED)


def explain(fault: Fault, error: Exception, platform: Platform, model: str) -> str:
    name = platform.title
    request = getattr(error, "request", None) if fault is Fault.UNREACHABLE else None
    retention = (
        f"{model} needs 30-day data retention: turn that on for your account on {name}, or choose a model "
        f"that does not, such as {platform.model_without_retention}"
    )
    advice = {
        Fault.CREDENTIALS: f"no valid credentials for {name}: {platform.credentials}",
        Fault.FORBIDDEN: f"{name} denied access to {model}: check your credentials and what they permit"
        # Google's refusal of an account without retention is a 403 too.
        + (f". Note that {retention}" if needs_retention(model) else ""),
        Fault.RETENTION: retention,
        Fault.MODEL: f"{name} does not know the model {model!r}. {platform.model_names} {platform.model}",
        Fault.BASE_URL: "the base URL ends in /v1, which the SDK adds by itself; leave that out",
        Fault.RATE_LIMIT: f"you have reached a rate or spending limit of {name}; try again later",
        Fault.OVERLOAD: f"{name} is overloaded; try again later, or with another model",
        Fault.TOO_LARGE: f"the request is too large for {name}; begin a new conversation",
        Fault.CONTEXT_FULL: f"the conversation has filled the context window of {model}; begin a new one",
        Fault.BETA: f"{name} refused a beta; check the spelling of the betas in request_options",
        Fault.BUILT_IN_TOOL: "this server or model lacks the built-in tools; use the explicit-schema mode",
        Fault.SERVER: f"{name} had an internal error; try again later",
        Fault.UNREACHABLE: f"cannot reach {(request and request.url.host) or name}",
        Fault.BROKEN_STREAM: f"the reply from {name} broke off",
        Fault.UNSENT: "the request could not be sent",
    }.get(fault, f"{name} refused the request")
    return f"{advice} ({_detail(error)})"


def _detail(error: Exception) -> str:
    match getattr(error, "body", None):
        case {"error": {"message": str(words)}} | {"message": str(words)}:
            pass
        case _:
            words = str((hasattr(error, "request") and error.__cause__) or error) or type(error).__name__
    if re.search(_UNSENDABLE_KEY, words):  # The HTTP library's own words quote the key.
        words = "the key or another header has stray white space or a control character"
    status = getattr(error, "status_code", 200)
    request_id = getattr(error, "request_id", None)
    return (
        (f"HTTP {status}: " if status != 200 else "")
        + " ".join(words.split())[:500]
        + (f"; request {request_id}" if request_id else "")
    )
