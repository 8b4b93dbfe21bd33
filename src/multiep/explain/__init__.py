"""Finds the cause of a failed build or load in its log."""

from multiep.explain.diagnose import explain_log, explain_stream
from multiep.explain.report import Cause, Explanation

__all__ = ["Cause", "Explanation", "explain_log", "explain_stream"]
