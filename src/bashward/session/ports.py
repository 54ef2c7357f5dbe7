"""The ports that an application opens while its tool runs. They stay the same across a sandbox's restarts."""

from bashward.config.network import PROXY_PORT
from bashward.errors import BashwardError
from bashward.guards.network.connections import Connections
from bashward.guards.network.dial import cause_of
from bashward.guards.network.gateway import Egress
from bashward.guards.network.ports import open_port
from bashward.session.extension import Extension
from bashward.session.session import Session

MOST_PORTS = 100


class ForwardedPorts(Extension):
    def __init__(self, session: Session) -> None:
        self._sandbox = session.sandbox
        self._connections = Connections(lambda trouble: None)
        self._host_ports: dict[int, int] = {}

    async def open(self, port: int) -> int:
        """The host's port for `port` of a started sandbox. Asking again gives the same one."""
        if type(port) is not int or not 0 < port < 65536 or port == PROXY_PORT:
            raise BashwardError(f"port must be from 1 to 65535, and not the proxy's own, not {port!r:.80}")
        sandbox, config = self._sandbox, self._sandbox.spec.config
        if sandbox.traits.host_programs and not sandbox.traits.confined:
            return port  # Commands use the host's own loopback.
        if not (egress := next((each for each in sandbox.monitors if isinstance(each, Egress)), None)):
            raise BashwardError(f"the {config.sandbox.backend!r} back end cannot forward a port")
        await egress.open_way_in()
        if port not in self._host_ports:
            if len(self._host_ports) >= MOST_PORTS:
                raise BashwardError(f"a tool can forward {MOST_PORTS} ports at most")
            try:
                self._host_ports[port] = open_port(self._connections, egress.connect, port, host_port=0)
            except OSError as error:
                raise BashwardError(f"cannot open a port on the host's loopback: {cause_of(error)}") from None
        return self._host_ports[port]

    async def close(self) -> None:
        self._host_ports.clear()
        await self._connections.close()
