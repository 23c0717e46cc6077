"""Builds the test device ahead, so that no compiler runs inside a job that is being measured."""

from support.device.library import built

print(built())
