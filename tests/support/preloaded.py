"""Importing this loads all that a tool's start needs, for processes that fork afterwards."""

import bashward.backends.bubblewrap.sandbox
import bashward.tool.sync_tool  # noqa: F401
from bashward.output import ready

ready().result()
