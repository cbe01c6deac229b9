"""A relay on loopback that stands for a network: it delays bytes, and limits their rate."""

import asyncio
import contextlib
import math
import threading
import time

_PART_BYTES = 2**16


class Relays:
    """Each direction of each connection has this delay and bandwidth, which may be changed."""

    def __init__(self):
        self.delay, self.bytes_per_second, self.passed = 0.0, math.inf, 0
        self._cut_at, self._on_cut = math.inf, None
        self._loop, self._servers = asyncio.new_event_loop(), []
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()

    def _wait(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    def add(self, port_of_target):
        """Return the port of a new relay. `port_of_target` is called for each connection."""

        async def serve(reader, writer):
            with contextlib.closing(writer), contextlib.suppress(OSError, asyncio.CancelledError):
                theirs, onward = await asyncio.open_connection("127.0.0.1", port_of_target())
                with contextlib.closing(onward):
                    await asyncio.gather(self._carry(reader, onward), self._carry(theirs, writer))

        self._servers.append(self._wait(asyncio.start_server(serve, "127.0.0.1", 0)))
        return self._servers[-1].sockets[0].getsockname()[1]

    def cut_after(self, nbytes, on_cut):
        """Once so many more bytes have passed, call `on_cut` and close the connection in use."""
        self._cut_at, self._on_cut = self.passed + nbytes, on_cut

    async def _carry(self, reader, writer):
        under_way, free_at = asyncio.Queue(64), 0.0

        async def deliver():
            with contextlib.closing(writer), contextlib.suppress(OSError):
                while (part := await under_way.get())[1]:
                    await asyncio.sleep(part[0] - time.monotonic())
                    writer.write(part[1])
                    await writer.drain()
            while part[1]:
                part = await under_way.get()

        delivering = asyncio.create_task(deliver())
        with contextlib.suppress(OSError):
            while data := await reader.read(_PART_BYTES):
                self.passed += len(data)
                if self.passed > self._cut_at:
                    self._cut_at = math.inf
                    self._on_cut()
                    break
                free_at = max(free_at, time.monotonic()) + len(data) / self.bytes_per_second
                await under_way.put((free_at + self.delay, data))
        await under_way.put((0, b""))
        await delivering

    def close(self):
        async def stop():
            for server in self._servers:
                server.close()
            others = asyncio.all_tasks() - {asyncio.current_task()}
            for task in others:
                task.cancel()
            await asyncio.gather(*others, return_exceptions=True)

        self._wait(stop())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
