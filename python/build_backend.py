"""What pip calls to build the package (PEP 517).

CMake does the building, and this only zips the result. It needs nothing from a package index, so a
plain `pip install` also works on a machine that reaches none.
"""

import base64
import hashlib
import io
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
import tomllib
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SOURCES = ["CMakeLists.txt", "LICENSE", "cmake", "pyproject.toml", "python", "rds", "transport"]
NEEDS = (
    "librds needs CMake, a C++20 compiler, Boost's headers and Python's. On Debian: "
    "apt-get install g++ cmake make pkg-config libboost-dev python3-dev"
)


def build_wheel(
    wheel_directory: str, config_settings: object = None, metadata_directory: object = None
) -> str:
    if shutil.which("cmake") is None:
        sys.exit(NEEDS)
    with tempfile.TemporaryDirectory() as build:
        configure = ["cmake", "-S", str(ROOT / "python"), "-B", build]
        configure += ["-DCMAKE_BUILD_TYPE=Release", "-DCMAKE_CXX_FLAGS_RELEASE=-O2 -DNDEBUG"]
        configure += [f"-DPython3_EXECUTABLE={sys.executable}"]
        if shutil.which("ninja") is not None:
            configure += ["-G", "Ninja"]
        if subprocess.run(configure, check=False).returncode != 0:
            sys.exit(NEEDS)
        jobs = len(os.sched_getaffinity(0))
        subprocess.run(["cmake", "--build", build, "-j", str(jobs)], check=True)
        return pack_wheel(Path(build, "librds"), Path(wheel_directory))


def pack_wheel(package: Path, wheel_directory: Path) -> str:
    """Zips the package as CMake has laid it out, and returns the wheel's name."""
    tag = "cp311-abi3-" + re.sub(r"[-.]", "_", sysconfig.get_platform())
    info = f"librds-{version()}.dist-info"
    files = {
        f"librds/{path.name}": path.read_bytes()
        for path in sorted(package.iterdir())
        if path.is_file()
    }
    files[f"{info}/licenses/LICENSE"] = (ROOT / "LICENSE").read_bytes()
    files[f"{info}/METADATA"] = metadata()
    files[f"{info}/WHEEL"] = f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: {tag}\n".encode()
    record = "".join(f"{path},sha256={digest(data)},{len(data)}\n" for path, data in files.items())
    files[f"{info}/RECORD"] = f"{record}{info}/RECORD,,\n".encode()

    name = f"librds-{version()}-{tag}.whl"
    with zipfile.ZipFile(wheel_directory / name, "w") as wheel:
        for path, data in files.items():
            entry = zipfile.ZipInfo(path)
            entry.external_attr = 0o100644 << 16
            wheel.writestr(entry, data, zipfile.ZIP_DEFLATED)
    return name


def build_sdist(sdist_directory: str, config_settings: object = None) -> str:
    stem = f"librds-{version()}"
    with tarfile.open(Path(sdist_directory, f"{stem}.tar.gz"), "w:gz") as archive:
        for source in SOURCES:
            archive.add(
                ROOT / source,
                f"{stem}/{source}",
                filter=lambda entry: None if entry.name.endswith("/__pycache__") else entry,
            )
        entry = tarfile.TarInfo(f"{stem}/PKG-INFO")
        entry.size = len(metadata())
        archive.addfile(entry, io.BytesIO(metadata()))
    return f"{stem}.tar.gz"


def version() -> str:
    found: list[str] = re.findall(
        r"^project\(rds VERSION (\S+)", (ROOT / "CMakeLists.txt").read_text(), re.MULTILINE
    )
    return found[0]


def metadata() -> bytes:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    return (
        "Metadata-Version: 2.1\n"
        f"Name: {project['name']}\n"
        f"Version: {version()}\n"
        f"Summary: {project['description']}\n"
        f"License: {project['license']}\n"
        f"Requires-Python: {project['requires-python']}\n"
    ).encode()


def digest(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
