"""Real Git repositories."""

import shutil
import subprocess

import pytest


def git(folder, *arguments):
    if not shutil.which("git"):
        pytest.skip("git is not installed")
    identity = ["-c", "user.name=t", "-c", "user.email=t@example.invalid"]
    subprocess.run(["git", "-C", folder, *identity, *arguments], check=True, capture_output=True)


def repository(folder, *options):
    git(folder, "init", *options)
    git(folder, "commit", "--allow-empty", "-m", "Start")
