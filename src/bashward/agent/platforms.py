"""The services that host Claude: their clients, default models and credentials."""

import importlib
import os
from dataclasses import dataclass
from typing import Any

from bashward.errors import ConfigError, how_to_install

_AWS_KEYS = "or give AWS credentials (AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY)"
_GOOGLE_KEYS = "GOOGLE_APPLICATION_CREDENTIALS or run `gcloud auth application-default login`"


@dataclass(frozen=True, slots=True)
class Platform:
    name: str
    title: str
    client: str
    credentials: str
    """Advice on how to give credentials."""
    model: str = "claude-opus-5-6"
    model_names: str = "Names look like"
    module: str = ""
    """What the platform's extra installs."""

    @property
    def model_without_retention(self) -> str:
        return self.model.replace("opus-5-6", "opus-5-5")


PLATFORMS = {
    platform.name: platform
    for platform in (
        Platform(
            "anthropic",
            "the Claude API",
            "Anthropic",
            "set ANTHROPIC_API_KEY to a key from https://platform.claude.com",
        ),
        Platform(
            "aws",
            "Claude Platform on AWS",
            "AnthropicAWS",
            f"set AWS_REGION and ANTHROPIC_AWS_WORKSPACE_ID, and set ANTHROPIC_AWS_API_KEY {_AWS_KEYS}",
            module="botocore",
        ),
        Platform(
            "bedrock",
            "Amazon Bedrock",
            "AnthropicBedrock",
            f"set AWS_REGION, and set AWS_BEARER_TOKEN_BEDROCK {_AWS_KEYS}",
            model="global.anthropic.claude-opus-5-6",
            model_names="Your account needs access to it in this region, and names look like",
            module="botocore",
        ),
        Platform(
            "bedrock-mantle",
            "Amazon Bedrock (Mantle)",
            "AnthropicBedrockMantle",
            f"set AWS_REGION, and set AWS_BEARER_TOKEN_BEDROCK {_AWS_KEYS}",
            model="anthropic.claude-opus-4-8",
            model_names="Your account needs access to it in this region, and names look like",
            module="botocore",
        ),
        Platform(
            "vertex",
            "Vertex AI",
            "AnthropicVertex",
            f"set CLOUD_ML_REGION and ANTHROPIC_VERTEX_PROJECT_ID, and set {_GOOGLE_KEYS}",
            model_names="Your project must have enabled it in this region, and names look like",
            module="google.auth",
        ),
        Platform(
            "google-cloud",
            "Claude on Google Cloud",
            "AnthropicGoogleCloud",
            "set ANTHROPIC_GOOGLE_CLOUD_PROJECT and ANTHROPIC_GOOGLE_CLOUD_WORKSPACE_ID, and set "
            f"{_GOOGLE_KEYS}",
            module="google.auth",
        ),
        Platform(
            "foundry",
            "Microsoft Foundry",
            "AnthropicFoundry",
            "set ANTHROPIC_FOUNDRY_RESOURCE, and set ANTHROPIC_FOUNDRY_API_KEY or run `az login`",
            model_names="Give the name of your deployment, such as",
            module="azure.identity",
        ),
    )
}


def platform_named(name: str) -> Platform:
    if name not in PLATFORMS:
        raise ConfigError(f"unknown platform {name!r}: choose from {', '.join(PLATFORMS)}")
    return PLATFORMS[name]


def platform_of(client: object) -> Platform:
    """By the client's class, or else its nearest base: most cloud clients derive from `Anthropic`."""
    by_class = {platform.client: platform for platform in PLATFORMS.values()}
    names = (kind.__name__.removeprefix("Async") for kind in type(client).__mro__)
    return next((by_class[name] for name in names if name in by_class), PLATFORMS["anthropic"])


def connect(platform: Platform, *, asynchronous: bool = False, **options: Any) -> Any:
    """The platform's client, with the credentials that the environment gives."""
    import anthropic

    if not hasattr(anthropic, platform.client):
        raise ConfigError(f"{platform.title} needs a newer SDK: pip install --upgrade anthropic")
    if platform.name != "foundry":
        _require_extra(platform)
    elif not os.environ.get("ANTHROPIC_FOUNDRY_API_KEY"):
        azure = _require_extra(platform)
        options["azure_ad_token_provider"] = azure.get_bearer_token_provider(
            azure.DefaultAzureCredential(), "https://ai.azure.com/.default"
        )
    try:
        client = getattr(anthropic, "Async" * asynchronous + platform.client)(**options)
    except Exception as error:  # Each cloud's library has exceptions of its own.
        if type(error).__name__ == "InvalidURL":
            raise ConfigError(
                f"the address of {platform.title} is not valid: check the variables for its base URL, "
                f"region or resource ({error})"
            ) from error
        raise ConfigError(f"to use {platform.title}, {platform.credentials} ({error})") from error
    if platform.name == "anthropic" and not (client.api_key or client.auth_token or client.credentials):
        raise ConfigError(
            f"no API key: {platform.credentials}, or choose a cloud with --platform. "
            "`bashward exec 'echo hi'` tries the sandbox without one."
        )
    return client


def _require_extra(platform: Platform) -> Any:
    try:
        return platform.module and importlib.import_module(platform.module)
    except ImportError:
        extra = platform.name.removesuffix("-mantle")
        raise ConfigError(f"{platform.title} needs more packages: {how_to_install(extra)}") from None
