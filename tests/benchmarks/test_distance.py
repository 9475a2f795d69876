import asyncio
import time

from benchmarks import distance
from thalweg.testing.kafka import free_ports


def test_the_relay_holds_replies_back_and_keeps_their_bytes_in_order():
    sent, delay, (front, back) = bytes(range(256)) * 20_000, 0.2, free_ports(2)

    async def echo(reader, writer):
        while chunk := await reader.read(1000):
            writer.write(chunk)
        writer.close()

    async def round_trip():
        async with await asyncio.start_server(echo, "127.0.0.1", back):
            relay = asyncio.create_task(distance.serve(front, back, delay))
            while not distance._is_listening(front):
                await asyncio.sleep(0.01)
            reader, writer = await asyncio.open_connection("127.0.0.1", front)
            began = time.monotonic()
            writer.write(sent)
            first = await reader.readexactly(1)
            waited = time.monotonic() - began
            received = first + await reader.readexactly(len(sent) - 1)
            writer.close()
            relay.cancel()
            return waited, received

    waited, received = asyncio.run(round_trip())

    assert received == sent
    assert waited >= delay
