"""The user's mirror settings without their logins, for managers that no variable can send to a mirror."""

import json
import re
from collections.abc import Mapping
from typing import Any
from xml.etree import ElementTree

# A password may hold any character, but an "@" after a port or in a path is not the end of one.
_LOGIN = re.compile(r"(?<=://)(?:[^\s/:\[]*:(?!//|\d+[/,|])(?:(?!://)\S)*|[^\s/]*)@")
_CARGO_KEYS = {"source": ("replace-with", "registry"), "registries": ("index",)}
_ENABLED: dict[str, Any] = {"enabled": {}}
_REPOSITORY = {"id": {}, "url": {}, "layout": {}, "releases": _ENABLED, "snapshots": _ENABLED}
_MAVEN_PARTS = {
    "mirrors": {"mirror": {"id": {}, "url": {}, "mirrorOf": {}, "blocked": {}}},
    "profiles": {
        "profile": {
            "id": {},
            "activation": {"activeByDefault": {}},
            "repositories": {"repository": _REPOSITORY},
            "pluginRepositories": {"pluginRepository": _REPOSITORY},
        }
    },
    "activeProfiles": {"activeProfile": {}},
}


def without_logins(text: str) -> str:
    return _LOGIN.sub("", text)


def cargo_mirrors(settings: Mapping[str, Any]) -> tuple[str, list[str]]:
    """A config.toml, and the URLs in it as the user wrote them."""
    tables = [
        (section, name, kept)
        for section, keys in _CARGO_KEYS.items()
        for name, table in settings.get(section, {}).items()
        if (kept := {key: str(table[key]) for key in keys if key in table})
    ]
    lines, urls = [], []
    for section, name, kept in tables:
        # A folder of the host's that stands in for a registry is not there for commands.
        if kept.get("replace-with", name) in (other for _, other, _ in tables):
            lines.append(f"[{section}.{json.dumps(name)}]")
            lines += [f"{key} = {json.dumps(without_logins(value))}" for key, value in kept.items()]
            urls += [value for key, value in kept.items() if key != "replace-with"]
    return "\n".join([*lines, ""]), urls


def maven_mirrors(data: bytes) -> tuple[str, list[str]]:
    """A settings.xml, and the URLs in it as the user wrote them. Raises SyntaxError."""
    settings = _only(ElementTree.fromstring(data.lstrip()), _MAVEN_PARTS)
    urls = [url.text or "" for url in settings.iter("url")]
    for url in settings.iter("url"):
        url.text = without_logins(url.text or "")
    ElementTree.indent(settings)
    return ElementTree.tostring(settings, encoding="unicode") + "\n", urls


def _only(element: ElementTree.Element, parts: Mapping[str, Any]) -> ElementTree.Element:
    kept = ElementTree.Element(_name(element))
    kept.text = None if parts else (element.text or "").strip()
    kept.extend([_only(child, parts[_name(child)]) for child in element if _name(child) in parts])
    return kept


def _name(element: ElementTree.Element) -> str:
    return element.tag.rpartition("}")[2]


def yarn_mirrors(settings: str) -> tuple[str, list[str]]:
    """A .yarnrc.yml with only the registries of `settings`, and their URLs."""
    kept: dict[str, object] = {}
    scopes, urls = {}, []
    keys: dict[int, str] = {}  # those above the present line, by their indentation
    for indent, key, value in re.findall(r"""(?m)^( *)["']?@?([\w.-]+)["']?: *["']?([^\s"']*)""", settings):
        keys = {depth: name for depth, name in keys.items() if depth < len(indent)} | {len(indent): key}
        match list(keys.values()):
            case ["npmRegistryServer"]:
                kept[key] = without_logins(value)
            case ["npmScopes", scope, "npmRegistryServer"]:
                scopes[scope] = {key: without_logins(value)}
                kept["npmScopes"] = scopes
            case _:
                continue
        urls.append(value)
    return "".join(f"{key}: {json.dumps(value)}\n" for key, value in kept.items()), urls
