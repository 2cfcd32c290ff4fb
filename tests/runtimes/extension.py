"""extension.py SCENARIO LIBRARY...: loads the libraries in turn, and calls the last one."""

import ctypes
import sys

COUNT = 3000
libraries = [ctypes.CDLL(path) for path in sys.argv[2:]]
library, values = libraries[-1], (ctypes.c_double * COUNT)(*range(COUNT))
library.scale.restype = library.stale.restype = ctypes.c_double
if sys.argv[1] == "stale":
    print(library.stale(values, COUNT))
else:
    written = COUNT + (sys.argv[1] == "overrun")
    print([library.scale(values, COUNT, written) for _ in range(3)])
print([each.devices() for each in libraries])
