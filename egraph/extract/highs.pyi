from extract.highs import *
