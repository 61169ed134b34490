"""Needs no module from a file, so that it runs in a guest: C calls back into Python, and a thread runs a generator."""

import _thread
import posix
import time

# burn.h says why the guests use the clock that counts ticks.
CLOCK_THREAD_TICKS = -4
CLOCK = CLOCK_THREAD_TICKS if b"BURN_IN_TICKS" in posix.environ else time.CLOCK_THREAD_CPUTIME_ID


def inner(_):
    end = time.clock_gettime(CLOCK) + 0.5
    while time.clock_gettime(CLOCK) < end:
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
