"""`bashward mcp`: bash and the editor for an MCP client, on stdio."""

from pathlib import Path

from bashward.cli.options import BackendName, ConfigFile, NoWorkspace, SessionName, Workspace, load_config


def command(
    workspace: Workspace = Path(),
    no_workspace: NoWorkspace = False,
    config: ConfigFile = None,
    backend: BackendName = None,
    session: SessionName = None,
) -> None:
    """Serve bash and the text editor to an MCP client, on stdio.

    What needs approval is put to the client's user, or refused if the client cannot ask.
    """
    import asyncio

    from bashward.integrations._mcp import serve

    settings = load_config(config, workspace, backend, no_workspace=no_workspace)
    asyncio.run(serve(None if no_workspace else workspace, settings, session))
