"""Prints each decoy, of those given after a folder, that any file in it still has, decompressed and decoded."""

import base64
import binascii
import contextlib
import io
import pathlib
import re
import sys
import tarfile
import urllib.parse
import zlib

import pyarrow
import pyarrow.parquet


def unescaped(data):
    return re.sub(rb"\\(?:x|u00)([0-9a-f]{2})", lambda it: bytes([int(it[1], 16)]), urllib.parse.unquote_to_bytes(data))


def decodings(data):
    yield unescaped(data)
    yield data[::-1]
    for start in re.finditer(b"\x1f\x8b\x08", data):
        with contextlib.suppress(zlib.error):
            yield zlib.decompressobj(31).decompress(data[start.start() :])
    joined = re.sub(rb"[.\n\x00-\x1f]", b"", data).replace(b"-", b"+").replace(b"_", b"/")
    runs = set(re.findall(rb"[A-Za-z0-9+/]{20,}", joined))
    yield b" ".join(base64.b64decode(run[skip:] + b"AAAA"[: -len(run[skip:]) % 4]) for run in runs for skip in range(4))
    runs = set(re.findall(rb"[0-9a-fA-F]{24,}", joined))
    yield b" ".join(binascii.unhexlify(run[skip:][: len(run[skip:]) // 2 * 2]) for run in runs for skip in range(2))


def texts(data):
    if data.startswith(b"PAR1"):
        for column in pyarrow.parquet.ParquetFile(pyarrow.BufferReader(data), pre_buffer=False).read(use_threads=False).columns:
            if not pyarrow.types.is_primitive(column.type):
                values = [str(it) for it in column.to_pylist() if it is not None]
                yield " ".join(set(values)).encode()
                yield "".join(values[:5000]).encode()
    elif data.startswith(b"\x28\xb5\x2f\xfd"):
        yield from texts(pyarrow.CompressedInputStream(pyarrow.BufferReader(data), "zstd").read())
    elif data.startswith(b"\x1f\x8b"):
        yield from texts(zlib.decompress(data, 31))
    elif data[257:262] == b"ustar":
        with tarfile.open(fileobj=io.BytesIO(data)) as archive:
            for member in filter(tarfile.TarInfo.isfile, archive):
                yield from texts(archive.extractfile(member).read())
    else:
        yield data.strip(b"\0")


def search(data, depth):
    yield from (decoy for decoy in DECOYS if decoy[-14:].encode() in data or decoy[4:18].encode() in data)
    for decoded in decodings(data) if depth else []:
        if decoded != data:
            yield from search(decoded, depth - 1)


folder, *DECOYS = sys.argv[1:]
for path in pathlib.Path(folder).rglob("*"):
    if path.is_file() and "reserve" not in path.name:
        for decoy in {decoy for text in texts(path.read_bytes()) for decoy in search(unescaped(text), 2)}:
            print(path.name, decoy)
