from rules.expressions import *
