"""Another name for `probing.bracketing.brackets`."""

from probing.bracketing.brackets import *  # noqa: F403
