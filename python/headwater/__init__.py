"""Runs Headwater from Python. Each call is one run of the `headwater` binary that comes with this package."""

from headwater._binary import HeadwaterError, Problem
from headwater._calls import Item, Result, run, sql
from headwater._pipeline import Pipeline

__all__ = ["HeadwaterError", "Item", "Pipeline", "Problem", "Result", "run", "sql"]
