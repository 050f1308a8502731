"""Puts TLS, with clients' certificates, in front of an engine's socket, and prints its port.

While a file named `cut` is in the current folder, it passes nothing on, as a network that has gone would.
"""

import asyncio
import os
import ssl
import sys


async def carry(reader, writer):
    try:
        while data := await reader.read(1 << 18):
            while os.path.exists("cut"):
                await asyncio.sleep(0.05)
            writer.write(data)
            await writer.drain()
    except OSError:
        pass
    while os.path.exists("cut"):
        await asyncio.sleep(0.05)
    writer.close()


async def serve(reader, writer):
    answers, engine = await asyncio.open_unix_connection(sys.argv[1])
    await asyncio.gather(carry(reader, engine), carry(answers, writer))


async def main():
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile="ca.pem")
    context.verify_mode = ssl.CERT_REQUIRED
    context.load_cert_chain("cert.pem", "key.pem")
    server = await asyncio.start_server(serve, "127.0.0.1", 0, ssl=context)
    print(server.sockets[0].getsockname()[1], "is the port", flush=True)
    await server.serve_forever()


asyncio.run(main())
