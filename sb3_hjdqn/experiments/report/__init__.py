"""The report: one self-contained page, and its figures as numbers."""

from sb3_hjdqn.experiments.report import figures
from sb3_hjdqn.experiments.report.page import TEMPLATES, report

__all__ = ["TEMPLATES", "figures", "report"]
