"""Where the parts that CMake installs lie."""

import os

import tierline

# An editable install has two package folders: the checkout's, and the one with built files.
PREFIX = next(
    (folder for folder in tierline.__path__ if os.path.isdir(os.path.join(folder, "lib"))),
    tierline.__path__[0],
)
COMMAND = os.path.join(PREFIX, "bin", "tierline")
LIBRARIES = os.path.join(PREFIX, "lib")
HEADERS = os.path.join(PREFIX, "include")
PLUGIN_SOURCES = os.path.join(PREFIX, "share", "torch")
