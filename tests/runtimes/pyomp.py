"""A PyOMP program. With an argument, its region writes past the end of an array."""

import sys

import numpy
from numba.openmp import njit
from numba.openmp import openmp_context as openmp


@njit(debug=True, boundscheck=False)
def step(field, source, count):
    for _ in range(3):
        with openmp("target teams distribute parallel for map(tofrom: field) map(to: source) device(0)"):  # stepped
            for i in range(count):
                field[i] = 2 * source[i % len(source)]


field, source = numpy.ones(3000), numpy.arange(3000.0)
step(field, source, len(field) + len(sys.argv) - 1)
print(field.sum())
