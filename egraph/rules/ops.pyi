from rules.ops import *
