"""Needs no module from a file, so that it runs in a guest: C calls back into Python, and a thread runs a generator."""

import _thread
import time


def inner(_):
    end = time.thread_time() + 0.5
    while time.thread_time() < end:
        for _ in range(2000):
            pass


def outer():
    sorted([1], key=inner)


def producer():
    yield inner(0)


def worker(done):
    list(producer())
    done.release()


outer()
done = _thread.allocate_lock()
done.acquire()
_thread.start_new_thread(worker, (done,))
done.acquire()
