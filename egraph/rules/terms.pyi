from rules.terms import *
