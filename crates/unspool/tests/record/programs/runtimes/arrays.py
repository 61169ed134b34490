"""NumPy at work: in its own loops, in BLAS, and in the kernel for fresh pages."""

import time

import numpy


def multiply(matrix):
    return matrix @ matrix


def order(matrix):
    return numpy.sort(matrix, axis=None)


def allocate():
    return numpy.ones(1 << 23)


matrix = numpy.random.default_rng(1).random((600, 600))
end = time.process_time() + 1.5
while time.process_time() < end:
    multiply(matrix)
    order(matrix)
    allocate()
