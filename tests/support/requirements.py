"""Tests that skip on a user's machine, and must run in CI."""

import os

import pytest


def skip_unless_required(variable, reason):
    if variable in os.environ:
        pytest.fail(f"{reason}, and {variable} is set")
    pytest.skip(reason)
