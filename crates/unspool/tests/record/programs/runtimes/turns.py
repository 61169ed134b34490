"""Two functions take turns faster than a thread can be read. Each has a C function of its own."""

import math
import time
import zlib


def summing():
    math.factorial(300)


def checking():
    zlib.crc32(bytes(40000))


def main():
    end = time.thread_time() + 0.6
    while time.thread_time() < end:
        summing()
        checking()


main()
