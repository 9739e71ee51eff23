"""The registered problems, one to a file. Each needs UFL, so it loads on first use."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach(
    __name__, submod_attrs={"allen_cahn": ["ALLEN_CAHN"], "lin_1d": ["LIN_1D"], "lin_2d": ["LIN_2D"]}
)
