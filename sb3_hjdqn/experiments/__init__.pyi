from .callbacks import CostRatioCallback as CostRatioCallback
from .reporting import report as report
from .scoring import score as score
