"""Runs threads with long names. The second has too many attributes to share their keys with its class."""

import ctypes
import threading

spin = ctypes.CDLL("./native.so").spin


class Crowded(threading.Thread):
    def __init__(self):
        super().__init__(name="a subclass with many attributes")
        for number in range(40):
            setattr(self, f"attribute_{number}", number)

    def run(self):
        spin()


for thread in threading.Thread(target=spin, name="a name that is long, and é一"), Crowded():
    thread.start()
    thread.join()
