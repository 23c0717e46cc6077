"""Shared by the tests that run whole jobs: `runner` on the outside, the rest inside the job."""
