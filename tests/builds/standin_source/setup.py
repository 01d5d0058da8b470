"""Builds a C++ program with cmake and ninja, asks it which Triton this commit is, and delivers that release."""

import subprocess
import sys
from pathlib import Path

from setuptools import setup
from setuptools.command.bdist_wheel import bdist_wheel


class ReleasedWheel(bdist_wheel):
    def run(self):
        subprocess.run(["cmake", "-S", ".", "-B", "build", "-G", "Ninja"], check=True)
        subprocess.run(["cmake", "--build", "build", "--verbose"], check=True)
        release = subprocess.run(["build/release"], check=True, capture_output=True, text=True).stdout
        download = [sys.executable, "-m", "pip", "download", "--no-deps", "--only-binary=:all:", "--progress-bar=off"]
        download += [f"--find-links={file.read_text()}" for file in Path().glob("find-links.txt")]
        subprocess.run([*download, "--dest", self.dist_dir, f"triton=={release}"], check=True)


setup(name="triton", version="0", packages=[], cmdclass={"bdist_wheel": ReleasedWheel})
