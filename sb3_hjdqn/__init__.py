"""Hamilton-Jacobi deep Q-learning for Stable-Baselines3."""

import lazy_loader

# The names of __init__.pyi are loaded on first use, so that the command starts without PyTorch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
