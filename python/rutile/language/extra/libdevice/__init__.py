"""The C math library, under the names that CUDA gives it. Every target has it."""

from rutile.language.extra.libdevice._elementary import *  # noqa: F403
from rutile.language.extra.libdevice._integers import *  # noqa: F403
from rutile.language.extra.libdevice._rounded import *  # noqa: F403
from rutile.language.extra.libdevice._special import *  # noqa: F403
