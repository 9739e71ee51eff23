"""Where the algorithm meets the environments: scoring, the report, rl-zoo3 and the `hjdqn` command."""

import lazy_loader

# The names of __init__.pyi are loaded on first use, so that `hjdqn --help` is quick.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
