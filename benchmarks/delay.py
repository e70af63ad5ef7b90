"""A relay on loopback that adds 30 ms to every round trip, without limiting how many bytes are under way."""

import asyncio
import threading
import time

from fedfraud.cluster import free_port

SECONDS_EACH_WAY = 0.015


async def _relay(reader, writer):
    held = asyncio.Queue()

    async def release():
        while (item := await held.get())[1]:
            await asyncio.sleep(item[0] - time.monotonic())
            writer.write(item[1])
        writer.close()

    releasing = asyncio.create_task(release())
    while data := await reader.read(1 << 20):
        held.put_nowait((time.monotonic() + SECONDS_EACH_WAY, data))
    held.put_nowait((0, b""))
    await releasing


def delayed(address):
    """The address of a new relay to `address`."""

    async def connect(reader, writer):
        try:
            far_reader, far_writer = await asyncio.open_connection(*address.split(":"), limit=1 << 22)
            await asyncio.gather(_relay(reader, far_writer), _relay(far_reader, writer))
        except OSError:
            writer.close()

    async def serve(port):
        await (await asyncio.start_server(connect, "127.0.0.1", port, limit=1 << 22)).serve_forever()

    threading.Thread(target=asyncio.run, args=[serve(port := free_port())], daemon=True).start()
    return f"127.0.0.1:{port}"
