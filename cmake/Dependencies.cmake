# All header-only, so that nothing of theirs is loaded into a user's process.
find_package(Threads REQUIRED)
find_package(fmt REQUIRED)
find_package(Boost 1.75 CONFIG REQUIRED)
