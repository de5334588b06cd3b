"""The files of the top-level `algorithms/` folder, importable in a checkout and a wheel alike."""

from offbench.support.resources import ALGORITHMS

if str(ALGORITHMS) not in __path__:
    __path__.append(str(ALGORITHMS))
