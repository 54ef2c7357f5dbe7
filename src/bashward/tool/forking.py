"""A second tool that goes on from where the first one stands."""

import contextlib
import os
import re
import shlex
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from bashward.checkpoints import pruning
from bashward.checkpoints.selection import Hidden
from bashward.checkpoints.store import folder_for
from bashward.checkpoints.waiting import aside, is_on_host, tree_of
from bashward.config import Config
from bashward.errors import BashwardError
from bashward.files.copying import copy_tree, detach_worktree
from bashward.host.folder import Folder, remove_tree
from bashward.host.workers import cleaner
from bashward.policy import Policy
from bashward.session.call import Call, Interrupted
from bashward.session.session import Session
from bashward.tool.base import new_session

_MAX_STATE = 64 << 20
# Each variable's name and declaration, then all else, between markers. `$?` is left as it was.
_PRINT_STATE = r"""{ (
  __bw_kept=$?
  builtin set +eux
  builtin trap - ERR DEBUG RETURN
  builtin printf %%s %(halves)s
  for __bw_name in %(names)s; do
    [[ $__bw_name != __bw_* ]] || builtin continue
    builtin printf '%%s\0' "$__bw_name"; builtin declare -p "$__bw_name"; builtin printf '\0'
  done
  while builtin read -r _ _ __bw_name; do
    [[ $__bw_name && $__bw_name != __bw_* && $__bw_name != exit ]] || builtin continue
    builtin printf '%%s()\0' "$__bw_name"; builtin declare -pf -- "$__bw_name"; builtin printf '\0'
  done <<<"$(builtin declare -F)"
  builtin printf '\0'; builtin alias -p; builtin umask -p; builtin shopt -p
  [[ -o pipefail ]] && builtin echo set -o pipefail
  builtin printf '\0%%s%%s' %(halves)s
  builtin exit "$__bw_kept"
) && ((1)); } 2>/dev/null"""
_ALL_NAMES = " ".join(
    f'"${{!{letter}@}}"' for letter in "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz_"
)
_BASHS_OWN = re.compile(
    r"BASH(?:OPTS|PID|_(?!ENV$|XTRACEFD$).*)?|COMP_WORDBREAKS|DIRSTACK|EPOCH\w+|E?UID|FUNCNAME|GROUPS|HISTCMD"
    r"|HOSTNAME|LINENO|PIPESTATUS|PPID|PWD|S?RANDOM|SECONDS|SHELLOPTS|SHLVL|_"
)


@dataclass(frozen=True, slots=True)
class _State:
    declarations: dict[str, str]
    """By name. A function's ends in "()", and the empty name has the aliases and options."""
    given: dict[str, str]
    """The variables that the shell started with."""
    directory: str
    policy: Policy


async def fork(session: Session, call: Call, directory: str | os.PathLike[str] | None) -> Session:
    """A started session."""

    undoing = contextlib.AsyncExitStack()

    async def copy() -> tuple[Session, _State]:
        await session.prepare(call)
        state, folder, remove = await _state_of(session), None, None
        if session.sandbox.traits.files != "own":
            folder, remove = await cleaner.run(
                lambda: _make_folder(directory, session.sandbox.spec.workspace)
            )
            undoing.push_async_callback(cleaner.run, remove)
            await _copy(session, call, folder)
        elif directory is not None:
            raise BashwardError("this sandbox has no workspace on the host, so its fork takes no directory")
        child = new_session(
            folder,
            _settings(session.config),
            session.labels,
            session.audit_sink,
            session.backend,
            session.secrets.given,
        )
        undoing.push_async_callback(child.close)
        if not await call.wait(lambda: session.sandbox.fork_into(child.sandbox)) and folder is None:
            raise BashwardError(
                f"the {session.backend.name!r} back end cannot fork without a workspace on the host"
            )
        child.after_close = remove if directory is None else None
        return child, state

    try:
        async with undoing:
            child, state = await session.in_turn(call, copy)
            # Out of the first tool's turn, so that many forks can start at once.
            await child.in_turn(call, lambda: _continue_from(session, child, call, state))
            undoing.pop_all()
        return child
    except Interrupted:
        raise BashwardError("the fork was interrupted") from None
    except BashwardError:
        raise
    except OSError as error:
        raise BashwardError(f"cannot fork to {directory or 'a temporary folder'}: {error.strerror}") from None


def _make_folder(directory: str | os.PathLike[str] | None, source: Path) -> tuple[Path, Callable[[], None]]:
    """An empty folder, and how to take away what the fork put there."""
    if directory is None:
        owned = Folder()
        (folder := owned.path / (source.name or "workspace")).mkdir()

        def remove() -> None:
            with contextlib.suppress(OSError):
                pruning.remove(folder_for(folder))
            owned.remove()

        return folder, remove
    try:
        folder = Path(directory).expanduser().resolve()
    except (TypeError, ValueError, RuntimeError):
        raise BashwardError(f"a fork's directory must be a path, not {directory!r:.80}") from None
    if folder.is_relative_to(source):
        raise BashwardError(f"a fork cannot lie in the workspace that it copies, as {folder} does")
    existed = folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    if any(folder.iterdir()):
        raise BashwardError(f"a fork needs an empty folder, and {folder} is not")

    def empty() -> None:
        remove_tree(folder)
        if existed:
            folder.mkdir()

    return folder, empty


async def _copy(session: Session, call: Call, folder: Path) -> None:
    sandbox = session.sandbox
    tree, on_host = tree_of(sandbox, in_use=False), is_on_host(sandbox)
    places = (
        sandbox.workspace,
        str(folder) if sandbox.workspace == str(sandbox.spec.workspace) else sandbox.workspace,
    )

    def pulse() -> None:
        if call.interrupted:
            raise Interrupted

    def copy() -> None:
        with contextlib.closing(tree):
            copy_tree(tree, folder, hidden := Hidden(sandbox.spec, on_host), places, pulse)
        if on_host:
            detach_worktree(sandbox.spec.workspace, folder, hidden, pulse)

    await aside(copy)


def _settings(config: Config) -> Config:
    """The host's ports that the first tool forwards are taken."""
    if not config.network.forward:
        return config
    return config.model_copy(update={"network": config.network.model_copy(update={"forward": ()})})


async def _state_of(session: Session) -> _State:
    marker, printed = os.urandom(16).hex(), bytearray()
    await session.shell.run(
        _PRINT_STATE % {"halves": f"{marker[:16]} {marker[16:]}", "names": _ALL_NAMES},
        lambda data: printed.extend(data[: _MAX_STATE - len(printed)]),
    )
    if len(parts := printed.decode(errors="surrogateescape").split(marker)) != 3:
        raise BashwardError(f"the shell did not give its variables, or they pass {_MAX_STATE >> 20}M")
    fields = parts[1].split("\0")
    declarations = dict(zip(fields[::2], fields[1::2], strict=False))
    return _State(declarations, session.environment(), session.directory, session.gate.policy)


async def _continue_from(parent: Session, child: Session, call: Call, state: _State) -> None:
    await child.prepare(call)
    own = child.environment()
    # What names the first sandbox's workspace, home or proxy must name the second one's.
    swaps = {
        old: own[name] for name, old in state.given.items() if own.get(name, old) != old and len(old) > 3
    }
    swaps[parent.sandbox.workspace] = child.sandbox.workspace
    known = "|".join(map(re.escape, sorted(swaps, key=len, reverse=True)))

    def moved(text: str, quoted: bool = True) -> str:
        def swap(match: re.Match[str]) -> str:
            return re.sub(r'["$`\\]', r"\\\g<0>", swaps[match[0]]) if quoted else swaps[match[0]]

        return re.sub(rf"(?<![\w./-])(?:{known})(?![\w.-])", swap, text)

    lines = [f"builtin unset -v {name}" for name in state.given if name not in state.declarations]
    lines += [
        f"builtin cd -- {shlex.quote(moved(state.directory, quoted=False))}",
        "builtin shopt -s extglob",
    ]
    # One at a time, so that one which bash refuses costs only itself.
    lines += [
        f"\\builtin eval {shlex.quote(moved(text))}"
        for name, text in state.declarations.items()
        if not _BASHS_OWN.fullmatch(name)
    ]
    await child.shell.run("\n".join([*lines, "((1))"]), lambda data: None)
    child.gate.fresh_policy = parent.gate.fresh_policy.moved(child.sandbox.workspace)
    child.gate.policy = state.policy.moved(child.sandbox.workspace)
