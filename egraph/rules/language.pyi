from rules.language import *
