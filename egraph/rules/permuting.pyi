from rules.permuting import *
