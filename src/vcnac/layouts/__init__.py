"""What an audio's channels are. See docs/layouts.md.

names       the layouts, and what they are called
labels      how audio files say which they hold
mixing      the gains that put a file's channels in order, and play one layout on another
ambisonics  the geometry of sound fields
groups      how any layout rides in mono, stereo and 5.1
"""

from vcnac.layouts.groups import Group, groups_of
from vcnac.layouts.mixing import mix_matrix, output_layout
from vcnac.layouts.names import (
    LAYOUTS,
    MONO,
    STEM_NAMES,
    STEREO,
    SURROUND,
    ChannelCountError,
    Kind,
    Layout,
    layout_named,
    layout_of,
    stem_channel,
)

__all__ = [
    "LAYOUTS",
    "MONO",
    "STEM_NAMES",
    "STEREO",
    "SURROUND",
    "ChannelCountError",
    "Group",
    "Kind",
    "Layout",
    "groups_of",
    "layout_named",
    "layout_of",
    "mix_matrix",
    "output_layout",
    "stem_channel",
]
