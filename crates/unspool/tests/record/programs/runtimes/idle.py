"""Waits for ever, in a function that C has called."""

import signal


def idle(_):
    print("ready", flush=True)
    signal.pause()


sorted([1], key=idle)
