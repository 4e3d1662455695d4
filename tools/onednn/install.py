#!/usr/bin/env python3
"""Installs conda-forge's oneDNN for x86-64 into a folder. It needs cmake and patchelf.

    install.py FOLDER C_COMPILER

Intel's own packages after oneDNN 3.2 need SYCL and TBB, and Debian 12 has only oneDNN 2. This build
uses libgomp, as fusewright does, and runs with glibc 2.28. But it asks for GCC 14's libstdc++, for
the sake of four small functions. So those are put into a library beside it, and the request is
lowered.
"""

import argparse
import hashlib
import re
import shutil
import subprocess
import tempfile
import urllib.request
import zipfile
from pathlib import Path

PACKAGE = "onednn-3.13.4-omp_h64ed1e9_0"
URL = f"https://conda.anaconda.org/conda-forge/linux-64/{PACKAGE}.conda"
SHA256 = "9fd0ca36c2983d40bc07b14eecfaca6f9fafdf078f0ef5c45f6491d2cf1140d7"

# The versions of libstdc++'s symbols that newer_symbols.c replaces, and one that every copy has.
NEWER_VERSIONS = ["CXXABI_1.3.13", "CXXABI_1.3.15", "GLIBCXX_3.4.29"]
OLD_VERSION = "CXXABI_1.3"
SUPPORT_LIBRARY = "libdnnl-support.so"


def unpack(folder: Path) -> None:
    archive, _ = urllib.request.urlretrieve(URL, folder / "package.zip")
    if hashlib.sha256(Path(archive).read_bytes()).hexdigest() != SHA256:
        raise SystemExit(f"{URL} does not have the expected checksum")
    zipfile.ZipFile(archive).extractall(folder)
    subprocess.run(["cmake", "-E", "tar", "xf", f"pkg-{PACKAGE}.tar.zst"], cwd=folder, check=True)


def lower_versions(library: Path) -> None:
    """Renames each of NEWER_VERSIONS to OLD_VERSION in the library's table of needed versions."""
    listing = subprocess.check_output(["env", "LC_ALL=C", "readelf", "-V", library], text=True)
    table = listing[listing.index(".gnu.version_r") :]
    start = int(re.findall(r"Offset: (\w+)", table)[0], 16)
    entries = {name: start + int(at, 16) for at, name in re.findall(r"(\w+): +Name: (\S+)", table)}
    contents = bytearray(library.read_bytes())
    old = entries[OLD_VERSION]
    for new in (entries[version] for version in NEWER_VERSIONS):
        # An Elf64_Vernaux has the hash of its name at byte 0, and the name's offset at byte 8.
        for field in (0, 8):
            contents[new + field : new + field + 4] = contents[old + field : old + field + 4]
    library.write_bytes(contents)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("compiler")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        package = Path(scratch)
        unpack(package)
        (arguments.folder / "lib").mkdir(parents=True, exist_ok=True)
        library = arguments.folder / "lib/libdnnl.so.3"
        shutil.copy(package / "lib/libdnnl.so.3", library)
        lower_versions(library)
        source = Path(__file__).with_name("newer_symbols.c")
        support = library.with_name(SUPPORT_LIBRARY)
        options = ["-O2", "-fPIC", "-fexceptions", "-shared", "-nostdlib"]
        subprocess.run([arguments.compiler, *options, source, "-o", support], check=True)
        subprocess.run(["patchelf", "--add-needed", SUPPORT_LIBRARY, library], check=True)
        # The headers come last, since they tell tools/setup and CMake that the folder is complete.
        for part in ("share", "include"):
            shutil.copytree(package / part, arguments.folder / part, dirs_exist_ok=True)


if __name__ == "__main__":
    main()
