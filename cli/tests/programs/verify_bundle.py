"""Verify a Porthole audit bundle: exit 0, or print the reason and exit 1.

It is written from docs/ledger.md and shares no code with Porthole, so it shows that the page is
enough to write a verifier. The steps are those of "Verifying one".
"""

import argparse
import gzip
import io
import json
import re
import sys
import tarfile
import zlib
from base64 import b64decode
from collections import defaultdict, namedtuple
from hashlib import sha256
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import zstandard
from blake3 import blake3
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

Entry = namedtuple("Entry", "index kind session time oldest_open body leaf")
SEALS = {"rows", "hold", "release", "expire", "erase", "note"}


def need(condition, reason):
    if not condition:
        raise ValueError(reason)


def read_members(path):
    limit = 100 * path.stat().st_size + (64 << 20)
    with gzip.open(path) as file:
        data = file.read(limit + 1)
    need(len(data) <= limit, "the bundle unpacks to too much")
    members = {}
    with tarfile.open(fileobj=io.BytesIO(data), mode="r:") as tar:
        for m in tar:
            # tarfile hides extended headers, but they leave a gap before the data.
            plain = m.type in (b"0", b"\0") and m.offset_data == m.offset + 512
            need(plain and not m.pax_headers, f"{m.name!a} is not a plain file")
            need(re.fullmatch(r"[A-Za-z0-9._/-]+", m.name), f"{m.name!a} is not a valid name")
            need(m.name not in members, f"{m.name} is there twice")
            need(m.size <= 1 << 30 and len(members) < 100_000, "the bundle is too large")
            members[m.name] = tar.extractfile(m).read()
    return members


def signed_text(note, key):
    """The note's text if this key signed it, or else None."""
    name, key_id, encoded = key.split("+", 2)
    raw = b64decode(encoded, validate=True)
    own_id = sha256(name.encode() + b"\n" + raw).digest()[:4]
    need(raw[0] == 1 and own_id.hex() == key_id, "a key is malformed")
    text, _, signatures = note.rpartition("\n\n")
    text += "\n"
    for signer, encoded in re.findall(r"^— (\S+) (\S+)\n", signatures, re.MULTILINE):
        signature = b64decode(encoded, validate=True)
        if (signer, signature[:4]) == (name, own_id):
            try:
                Ed25519PublicKey.from_public_bytes(raw[1:]).verify(signature[4:], text.encode())
            except InvalidSignature:
                return None
            return text
    return None


def read_checkpoint(note, keys, what):
    text = next(filter(None, (signed_text(note, key) for key in keys)), None)
    need(text, f"{what} is not signed by the store's key")
    origin, size, root, _ = text.split("\n")
    need(origin == keys[-1].split("+")[0], f"{what} has another origin")
    return int(size), b64decode(root, validate=True)


def check_signatures(members, manifest, keys, pinned):
    """Step 1, but for the checkpoint."""
    signed = f"porthole bundle\n{blake3(members['manifest.json']).hexdigest()}\n"
    text = signed_text(members["manifest.sig"].decode(), keys[-1])
    need(text == signed, "the current key did not sign this manifest")
    odd = (members.keys() - {"manifest.json", "manifest.sig"}) ^ manifest["files"].keys()
    need(not odd, f"members were added or removed: {sorted(odd)}")
    for name, digest in manifest["files"].items():
        need(blake3(members[name]).hexdigest() == digest, f"{name} was changed")
    if pinned is not None:
        need(pinned in keys, "the pinned key is not one of the store's")
        for i in range(keys.index(pinned) + 1, len(keys)):
            text = signed_text(manifest["keys"][i]["handover"] or "", keys[i - 1])
            need(text == f"porthole next key\n{keys[i]}\n", "a later key has no valid handover")


def read_ledger(text, first):
    *lines, rest = text.split("\n")
    need(not rest, "the ledger does not end in a newline")
    for index, line in enumerate(lines, first):
        kind, session, time, oldest_open, body = line.split(" ", 4)
        need(kind in SEALS | {"start", "end", "files", "pulse"}, f"entry {index} is of an unknown kind")
        withheld = re.fullmatch("[0-9a-f]{64}", body)
        leaf = line if withheld else line.removesuffix(body) + sha256(body.encode()).hexdigest()
        session = None if session == "-" else int(session)
        body = None if withheld else json.loads(body)
        yield Entry(index, kind, session, int(time), int(oldest_open), body, leaf)


def tree_root(prefix, entries, size):
    """Step 2: the root on reaching `size`, or None if the bundle does not pass through it."""
    stack = [bytes.fromhex(digest) for digest in prefix["hashes"]]
    need(len(stack) == prefix["size"].bit_count(), "the prefix has the wrong number of hashes")
    if not 0 <= size - prefix["size"] <= len(entries):
        return None

    def merge():
        stack[-2:] = [sha256(b"\1" + stack[-2] + stack[-1]).digest()]

    for entry in entries[: size - prefix["size"]]:
        stack.append(sha256(b"\0" + entry.leaf.encode()).digest())
        while len(stack) > (entry.index + 1).bit_count():
            merge()
    while len(stack) > 1:
        merge()
    return stack[0] if stack else sha256().digest()


def exported_sessions(entries, selection, left_out):
    """Steps 3 to 5: the `start` of each exported session."""
    since, until, sample = selection["since"], selection["until"], selection["sample"]
    before = [e for e in entries if since is not None and e.time < since]
    ended = {e.session for e in before if e.kind == "end"}
    starts = [e for e in entries if e.kind == "start" and e.index not in ended]
    in_range = [e for e in starts if until is None or e.time < until]
    population = [e for e in in_range if e.body is not None]
    if selection["whole_range"]:
        need(population == in_range, "a session in range is withheld")
        covered = not left_out or (before and before[-1].oldest_open >= left_out)
        need(covered, "a session in range may be among the entries left out")
    if sample is None:
        return population
    population.sort(
        key=lambda e: sha256(f"{sample['seed']}\n{e.body['session_id']}".encode()).digest()
    )
    return population[: sample["size"]]


def check_session(start, entries):
    """Step 6. Yields (seal, table) for what the tombstones cover."""
    name = start.body["session_id"]
    held, erased, expired = False, False, defaultdict(int)
    for e in entries:
        need(e.body is not None, f"entry {e.index}, about {name}, is withheld")
        if e.kind in ("hold", "release"):
            held = e.kind == "hold"
        elif e.kind in ("expire", "erase"):
            need(not held, f"{name} has a tombstone while on hold")
            erased |= e.kind == "erase"
            for table, seq in e.body.get("expired", {}).items():
                expired[table] = max(expired[table], seq)
    seals = sorted((e for e in entries if e.kind == "rows"), key=lambda e: e.body["first_seq"])
    last = max((e.body["last_seq"] for e in entries if e.kind == "end"), default=0)
    reached = 0
    for e in seals:
        seal = e.body
        need(seal["session_id"] == name, f"entry {e.index} seals another session")
        need(seal["first_seq"] > reached, f"seals of {name} overlap")
        need(erased or reached >= last or seal["first_seq"] == reached + 1, f"{name} has a gap")
        reached = seal["last_seq"]
        yield from ((e.index, t) for t in seal["tables"] if erased or reached <= expired[t])
    need(erased or reached >= last, f"the last rows of {name} are not sealed")


def named(columns):
    hashed = (
        blake3(name.encode()).digest() + column(values)
        for name, values in sorted(columns.items())  # Code points sort as their UTF-8 does.
        if any(values)
    )
    return b"".join(hashed)


def fields(records):
    """Records as columns. A field that an older file lacks is NULL."""
    return {name: [r.get(name) for r in records] for name in set().union(*records)}


def column(values):
    """Each value is None, or what `tagged` makes."""
    present = [value for _, value in filter(None, values)]
    tags = {tag for tag, _ in filter(None, values)}
    need(len(tags) == 1, "a column has several types")
    tag, data, children = tags.pop(), b"", {}
    if tag in "slm":
        shape = b"".join((len(v[1]) + 1 if v else 0).to_bytes(4, "little") for v in values)
    else:
        shape = bytes(v is not None for v in values)
    if tag == "r":
        children = fields(present)
    elif tag in "lm":
        children = fields([item for items in present for item in items])
    else:
        data = b"".join(present)
    return blake3(
        tag.encode() + blake3(shape).digest() + blake3(data).digest() + named(children)
    ).digest()


def tagged(scalar):
    kind = scalar.type
    if not scalar.is_valid:
        return None
    if kind == pa.int64():
        return "i", scalar.as_py().to_bytes(8, "little", signed=True)
    if kind == pa.uint64():
        return "u", scalar.as_py().to_bytes(8, "little")
    if pa.types.is_timestamp(kind) and kind.unit == "ns":
        return "t", scalar.value.to_bytes(8, "little", signed=True)
    if kind == pa.bool_():
        return "b", bytes([scalar.as_py()])
    if kind in (pa.string(), pa.large_string(), pa.string_view()):
        return "s", scalar.as_py().encode()
    if pa.types.is_struct(kind):
        return "r", {name: tagged(value) for name, value in scalar.items()}
    if pa.types.is_map(kind):
        return "m", [{"key": tagged(p[0]), "value": tagged(p[1])} for p in scalar.values]
    need(pa.types.is_list(kind), f"a column has the unknown type {kind}")
    return "l", [{"item": tagged(item)} for item in scalar.values]


def read_rows(members):
    """For each table and session, its rows by `seq`."""
    rows = defaultdict(dict)
    for name in filter(lambda name: name.startswith("tables/"), members):
        path = re.fullmatch(r"tables/([^/]+)/[0-9]+\.parquet", name)
        need(path, f"{name} is not a table's file")
        table = pq.ParquetFile(pa.BufferReader(members[name])).read(use_threads=False)
        names = table.column_names
        need(len({n.lower() for n in names}) == len(names), f"{name} repeats a column")
        for values in zip(*table.columns):
            row = dict(zip(names, values))
            own, seq = rows[path[1], row.pop("session_id").as_py()], row["seq"].as_py()
            need(seq not in own, f"{name} repeats a row")
            own[seq] = {n: tagged(value) for n, value in row.items()}
    return rows


def check_rows(rows, entries, salts, gone):
    """Step 7. Each seal takes its rows away, so any that remain are not sealed."""
    for e in entries:
        if e.kind not in SEALS or e.body is None:
            continue
        seal, session = e.body, e.body["session_id"]
        salt = salts.get(session) if e.kind == "rows" else seal["salt"]
        for table, sealed in seal["tables"].items():
            own, what = rows[table, session], f"the {table} rows that entry {e.index} seals"
            found = [own.pop(n) for n in sorted(own) if seal["first_seq"] <= n <= seal["last_seq"]]
            if (e.index, table) in gone:
                need(not found, f"{what} should be gone")
                continue
            need(len(found) == sealed["rows"], f"{what} number {len(found)}, not {sealed['rows']}")
            need(salt, f"{what} have no salt")
            digest = blake3(named(fields(found)), key=bytes.fromhex(salt)).hexdigest()
            need(digest == sealed["digest"], f"{what} were changed")
    for (table, session), own in rows.items():
        need(not own, f"{table} has rows of {session} that no seal covers")


def read_objects(members):
    """Each object by its digest: a chunk's bytes, or a list of chunks' digests."""
    objects = {}
    for pack in (io.BytesIO(members[name]) for name in members if name.startswith("blobs/")):
        while name := pack.read(32).hex():
            stored = pack.read(int.from_bytes(pack.read(4), "little"))
            tag, frame, crc = stored[:1], stored[1:-4], int.from_bytes(stored[-4:], "little")
            need(tag in (b"c", b"l") and zlib.crc32(stored[:-4]) == crc, f"{name} is damaged")
            data = zstandard.ZstdDecompressor().stream_reader(frame).read(16 << 20)
            context = {"derive_key_context": "porthole 2026 list of chunks"} if tag == b"l" else {}
            need(blake3(data, **context).hexdigest() == name, f"{name} was changed")
            need(name not in objects, f"{name} is there twice")
            objects[name] = re.findall(".{64}", data.hex()) if tag == b"l" else data
    return objects


def check_blobs(objects, rows):
    """Step 8."""
    reached = set()

    def blob(name):
        need(name in objects, f"the blob {name} is missing")
        chunks = objects[name] if isinstance(objects[name], list) else [name]
        need(all(isinstance(objects.get(c), bytes) for c in chunks), f"{name} lacks a chunk")
        reached.update([name, *chunks])
        return b"".join(objects[chunk] for chunk in chunks)

    versions = (r for (table, _), own in rows.items() if table == "versions" for r in own.values())
    for row in (row for row in versions if objects and row["digest"]):
        data = blob(row["digest"][1].decode())
        if row["kind"][1] != b"file":
            for name in filter(None, (json.loads(line)[1]["digest"] for line in data.splitlines())):
                blob(name)
    need(reached == objects.keys(), "there are objects that no row names")


def verify(bundle, pinned, kept):
    members = read_members(bundle)
    manifest = json.loads(members["manifest.json"])
    need(manifest["format"] == 1, "the format is unknown")
    keys, prefix = [item["key"] for item in manifest["keys"]], manifest["prefix"]
    check_signatures(members, manifest, keys, pinned)

    entries = list(read_ledger(members["ledger"].decode(), prefix["size"]))
    size, root = read_checkpoint(members["checkpoint"].decode(), keys[-1:], "the checkpoint")
    whole = size == prefix["size"] + len(entries) and root == tree_root(prefix, entries, size)
    need(whole, "the ledger does not match the checkpoint")
    if kept:
        size, root = read_checkpoint(kept.read_bytes().decode(), keys, "the kept checkpoint")
        need(
            root == tree_root(prefix, entries, size), "the ledger does not show the kept checkpoint"
        )

    about, gone = defaultdict(list), set()
    for e in entries:
        about[e.session].append(e)
    for start in exported_sessions(entries, manifest["selection"], prefix["size"]):
        gone.update(check_session(start, about[start.index]))
    rows = read_rows(members)
    check_blobs(read_objects(members), rows)
    check_rows(rows, entries, manifest["salts"], gone)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("--public-key", metavar="KEY", type=str.strip)
    parser.add_argument("--checkpoint", metavar="FILE", type=Path)
    args = parser.parse_args()
    try:
        verify(args.bundle, args.public_key, args.checkpoint)
    except Exception as error:  # noqa: BLE001 (whatever cannot be read does not verify)
        print(error if type(error) is ValueError else f"malformed: {error!a}")
        sys.exit(1)


if __name__ == "__main__":
    main()
