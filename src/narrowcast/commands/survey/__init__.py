"""`survey`: which format should I use?

A seeded `sample` of the file is put through each of the `candidates` and back. What that costs is
measured (`measuring`), and for vectors also what it does to a search (`recall`).
"""

from narrowcast.commands.survey.measuring import Row, Survey, survey_source
from narrowcast.commands.survey.recall import METRICS, NEIGHBOURS

__all__ = ["METRICS", "NEIGHBOURS", "Row", "Survey", "survey_source"]
