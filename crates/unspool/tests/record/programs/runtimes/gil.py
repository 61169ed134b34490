"""One thread keeps the GIL for a long call, while another wants it back after a short sleep."""

import threading
import time

is_done = False


def hog():
    global is_done
    time.sleep(0.02)
    sum(range(20_000_000))
    is_done = True


def starved():
    while not is_done:
        time.sleep(0.001)


def rests():
    time.sleep(0.05)


rests()
threading.Thread(target=hog, name="hog").start()
starved()
