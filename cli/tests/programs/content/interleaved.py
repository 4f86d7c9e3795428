"""One thread speaks TLS to two servers by turns, through memory buffers."""

import asyncio
import ssl
import sys


async def main():
    trust = ssl.create_default_context(cafile="cert.pem")
    peers = [(port, await asyncio.open_connection("localhost", port, ssl=trust)) for port in sys.argv[1:]]
    for turn in range(5):
        for port, (_, writer) in peers:
            writer.write(f"GET /interleaved/{port}/{turn} HTTP/1.1\r\n".encode())
        for _, (_, writer) in peers:
            writer.write(b"Host: localhost\r\n\r\n")
        await asyncio.gather(*(reader.readuntil(f"/{port}/{turn}".encode()) for port, (reader, _) in peers))


asyncio.run(main())
