"""CrewMaster"""

from crewmaster.errors import *
from crewmaster.plugins.hooks import hookimpl
