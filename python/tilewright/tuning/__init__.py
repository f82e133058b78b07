"""The one search behind TileLang's `autotune` and Triton's.

search.py decides what to run and what the results mean. trial.py runs one candidate, on memory that memory.py
describes, and sandbox.py does that in a process that can be lost.
"""

from .ray_executor import RayExecutor
from .results import Trial, Tuning
from .search import Candidate, Reference, Search, Settings

__all__ = ["Candidate", "RayExecutor", "Reference", "Search", "Settings", "Trial", "Tuning"]
