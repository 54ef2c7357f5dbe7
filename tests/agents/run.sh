#!/bin/bash
# As root: the tests of the agent frameworks, in the environment that `scripts/setup all` makes for them.
# The Claude Agent SDK brings a program of its own, so they get no variables and no network but loopback.
set -euo pipefail
cd "$(dirname "$0")/../.."
home=$(mktemp -d)
trap 'rm -rf "$home"' EXIT
env -i PATH="$PWD/.venv/agents/bin:/usr/sbin:/usr/bin:/sbin:/bin" HOME="$home" LANG=C.UTF-8 \
    XDG_CACHE_HOME="${XDG_CACHE_HOME:-$HOME/.cache}" PYTHONPATH="$PWD:$PWD/src" \
    CLAUDE_CONFIG_DIR="$home/claude" CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1 \
    CLAUDE_AGENT_SDK_SKIP_VERSION_CHECK=1 PYDANTIC_AI_NO_VERSION_CHECK=1 LANGSMITH_TRACING=false \
    unshare --net sh -c 'ip link set lo up && cd tests/agents && exec pytest "$@"' pytest "$@"
