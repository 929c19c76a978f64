"""Another name for `probing.bracketing.binarize`."""

from probing.bracketing.binarize import *  # noqa: F403
