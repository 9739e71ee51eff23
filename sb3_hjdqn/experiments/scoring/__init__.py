"""How far a controller is from optimal: once, or all along its training."""

from sb3_hjdqn.experiments.scoring.curve import CURVE_FILE, CostRatioCallback, Curve, read_curve
from sb3_hjdqn.experiments.scoring.measures import Score
from sb3_hjdqn.experiments.scoring.trial import EVALUATION_SEED, Trial, score

__all__ = ["CURVE_FILE", "EVALUATION_SEED", "CostRatioCallback", "Curve", "Score", "Trial", "read_curve", "score"]
