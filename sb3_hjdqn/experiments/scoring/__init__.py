"""How far a controller is from optimal, or from the best reference: once, or all along its training."""

from sb3_hjdqn.experiments.scoring.choice import score, trial_for
from sb3_hjdqn.experiments.scoring.curve import CURVE_FILE, CostRatioCallback, Curve, read_curve
from sb3_hjdqn.experiments.scoring.entrant import EVALUATION_SEED
from sb3_hjdqn.experiments.scoring.measures import Score
from sb3_hjdqn.experiments.scoring.reference_trial import ReferenceTrial
from sb3_hjdqn.experiments.scoring.trial import Trial

__all__ = [
    "CURVE_FILE",
    "EVALUATION_SEED",
    "CostRatioCallback",
    "Curve",
    "ReferenceTrial",
    "Score",
    "Trial",
    "read_curve",
    "score",
    "trial_for",
]
