"""QEMU's monitor, which is asked only for what no agent can know."""

import asyncio
import re
import socket

from qemu.qmp import QMPClient, QMPError

from slicecheck_attacks.errors import MachineError
from slicecheck_sdk.layout import Range

_REGION = re.compile(r"^ +([0-9a-f]{16})-([0-9a-f]{16}) \(prio", re.MULTILINE)


def memory_map(connection: socket.socket, timeout: float) -> list[Range]:
    """Every range of physical addresses behind which the machine has something. Closes the connection."""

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
    bounds = ((int(first, 16), int(last, 16)) for view in views for first, last in _REGION.findall(view))
    return [Range(first, last - first + 1) for first, last in bounds]
