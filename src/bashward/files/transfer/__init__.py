"""Files into and out of any sandbox, over `Sandbox.spawn`, with only bash and coreutils there.

In both directions `target` is the name that the copy gets, folders merge, nothing is deleted, and a file
arrives whole or not at all. Each returns what it left out: the path within `source`, and why.
"""

from bashward.files.transfer.fetching import download
from bashward.files.transfer.sending import upload

__all__ = ["download", "upload"]
