from benchmarks.harness import *
