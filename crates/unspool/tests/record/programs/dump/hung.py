"""Waits in two threads, and prints the stack that Python itself sees for each."""

import sys
import threading
import time

lock = threading.Lock()


class Worker:
    def wait(self):
        lock.acquire()


def work():
    Worker().wait()


def report(threads):
    for thread, function in threads:
        while (frame := sys._current_frames()[thread.ident]).f_code.co_name != function:
            time.sleep(0.01)
        time.sleep(0.05)
        frame = sys._current_frames()[thread.ident]
        frames = []
        while frame:
            frames.append(f"{frame.f_code.co_name}:{frame.f_lineno}")
            frame = frame.f_back
        print(thread.name if thread is worker else "python3", *frames)
    print("ready", flush=True)
    lock.acquire()


def read():
    sys.stdin.buffer.raw.read(1)


lock.acquire()
worker = threading.Thread(target=work, name="a-worker-with-a-long-name", daemon=True)
worker.start()
threading.Thread(target=report, args=[[(worker, "wait"), (threading.main_thread(), "read")]], daemon=True).start()
read()
