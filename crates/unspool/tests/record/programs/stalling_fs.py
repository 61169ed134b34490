"""A FUSE file system with one file, which holds back the requests of the profiler.

Usage: stalling_fs.py FOLDER FILE all|reads

It mounts itself on FOLDER, where any name gives the contents of FILE, and says "ready". While the file `stall` exists,
it does not answer any request, or any read, from a thread whose name begins with "unspool". It makes the file `stalled`
when it first holds one back. The messages are those of <linux/fuse.h>.
"""

import ctypes
import errno
import os
import select
import stat
import struct
import sys
from pathlib import Path

LOOKUP, FORGET, GETATTR, OPEN, READ, RELEASE, FLUSH, INIT, INTERRUPT, BATCH_FORGET = 1, 2, 3, 14, 15, 18, 25, 26, 36, 42
ROOT_NODE = 1
FILE_NODE = 2
IN_HEADER = struct.Struct("<IIQQIIII")
OUT_HEADER = struct.Struct("<IiQ")

folder, source, stalled_kinds = sys.argv[1:]
contents = Path(source).read_bytes()


class Request:
    def __init__(self, message):
        _, self.kind, self.number, self.node, _, _, self.thread, _ = IN_HEADER.unpack_from(message)
        self.body = message[IN_HEADER.size :]


def attributes(node):
    """A struct fuse_attr, with all its times at 0."""
    mode = stat.S_IFDIR if node == ROOT_NODE else stat.S_IFREG
    return struct.pack("<QQ44xII20x", node, len(contents), mode | 0o755, 1)


def reply_to(request):
    """The body of the reply, or None for a kind of request that is not served. Nothing in it may be cached."""
    if request.kind == INIT:
        return struct.pack("<II12xI40x", 7, 31, 4096)
    if request.kind == LOOKUP:
        return struct.pack("<Q32x", FILE_NODE) + attributes(FILE_NODE)
    if request.kind == GETATTR:
        return bytes(16) + attributes(request.node)
    if request.kind == OPEN:
        return bytes(16)
    if request.kind == READ:
        offset, size = struct.unpack_from("<8xQI", request.body)
        return contents[offset : offset + size]
    if request.kind in (FLUSH, RELEASE):
        return b""
    return None


def answer(device, request):
    if request.kind in (FORGET, BATCH_FORGET, INTERRUPT):
        return
    body = reply_to(request)
    error = -errno.ENOSYS if body is None else 0
    body = body or b""
    os.write(device, OUT_HEADER.pack(OUT_HEADER.size + len(body), error, request.number) + body)


def is_to_be_held(request):
    if stalled_kinds == "reads" and request.kind != READ:
        return False
    try:
        return Path(f"/proc/{request.thread}/comm").read_text().startswith("unspool")
    except OSError:
        return False


def main():
    device = os.open("/dev/fuse", os.O_RDWR)
    options = f"fd={device},rootmode=40000,user_id=0,group_id=0"
    libc = ctypes.CDLL(None, use_errno=True)
    if libc.mount(b"stalling", folder.encode(), b"fuse", 0, options.encode()) != 0:
        sys.exit(f"cannot mount: {os.strerror(ctypes.get_errno())}")
    print("ready", flush=True)

    held = []
    while True:
        readable, _, _ = select.select([device], [], [], 0.02)
        if readable:
            request = Request(os.read(device, 1 << 17))
            if Path("stall").exists() and is_to_be_held(request):
                held.append(request)
                Path("stalled").touch()
            else:
                answer(device, request)
        while held and not Path("stall").exists():
            answer(device, held.pop(0))


main()
