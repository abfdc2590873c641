from benchmarks.folders import *
