"""`survey`: which format should I use?

A seeded `sample` of the file is put through each of the `candidates` and back. What that costs is
measured (`measuring`), and for vectors also what it does to a search (`recall`).
"""

from narrowcast.workbench.survey.measuring import Row, Survey, survey_source
from narrowcast.workbench.survey.recall import METRICS, NEIGHBOURS

__all__ = ["METRICS", "NEIGHBOURS", "Row", "Survey", "survey_source"]
