"""QEMU's monitor, which is asked only for what no agent can know."""

import re
import socket

from slicecheck_attacks.errors import MachineError
from slicecheck_sdk.layout import Range

_REGION = re.compile(r"^ +([0-9a-f]{16})-([0-9a-f]{16}) \(prio[^)]*\): (\S+)", re.MULTILINE)


def memory_map(connection: socket.socket, timeout: float) -> dict[Range, str]:
    """The name of whatever the machine has behind each range of addresses. Closes the connection."""
    # Imported here, where it overlaps with other machines' start-up.
    import asyncio

    from qemu.qmp import QMPClient, QMPError

    async def ask() -> object:
        client = QMPClient()
        await client.connect(connection)
        try:
            return await client.execute("human-monitor-command", {"command-line": "info mtree -f"})
        finally:
            await client.disconnect()

    try:
        text = str(asyncio.run(asyncio.wait_for(ask(), timeout)))
    except (QMPError, OSError, EOFError) as error:
        raise MachineError(f"QEMU's monitor did not give the memory map: {error!r}") from error
    views = (view for view in text.split("FlatView #") if 'AS "memory"' in view)
    regions = (region for view in views for region in _REGION.findall(view))
    return {Range(int(first, 16), int(last, 16) - int(first, 16) + 1): name for first, last, name in regions}
