"""Reaches native.so's spin() in many ways. Each time, another thread prints the stack that Python itself sees."""

import asyncio
import ctypes
import os
import sys
import threading
import time

native = ctypes.CDLL("./native.so")


def report(thread):
    # ctypes drops the GIL, so this gets to run only once the other thread is in C.
    while True:
        time.sleep(0.002)
        frame = sys._current_frames().get(thread)
        if frame and frame.f_code is leaf.__code__ and frame.f_lineno == leaf.__code__.co_firstlineno + 3:
            break
    frames = []
    while frame:
        name = getattr(frame.f_code, "co_qualname", frame.f_code.co_name)
        frames.append(f"{name} {frame.f_code.co_filename}:{frame.f_lineno}")
        frame = frame.f_back
    os.write(1, (";".join(reversed(frames)) + "\n").encode())


def leaf(*_):
    watcher = threading.Thread(target=report, args=[threading.get_ident()])
    watcher.start()
    native.spin()
    watcher.join()


def called_back():
    native.relay(ctypes.CFUNCTYPE(None)(lambda: sorted([1], key=leaf)))


def producer():
    yield leaf()


def delegator():
    yield from producer()


async def inner_task():
    await asyncio.sleep(0)
    leaf()


async def outer_task():
    await inner_task()


class Widget:
    def __init__(self):
        self.größe()

    def größe(self):
        return [leaf() for _ in range(1)]


def descend(depth):
    return descend(depth - 1) if depth else leaf()


if "GATE" in os.environ:
    print("ready", file=sys.stderr, flush=True)
    sys.stdin.read()
called_back()
list(delegator())
asyncio.run(outer_task())
Widget()
descend(300)
worker = threading.Thread(target=descend, args=[2])
worker.start()
worker.join()
if os.fork() == 0:
    descend(1)
    os._exit(0)
os.wait()
