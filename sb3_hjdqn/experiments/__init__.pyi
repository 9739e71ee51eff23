from .report import figures as figures
from .report import report as report
from .scoring import CostRatioCallback as CostRatioCallback
from .scoring import score as score
