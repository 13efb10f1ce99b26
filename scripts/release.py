"""Build the files of a release in dist/. Run it with `make release`."""

import argparse
import hashlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

from bke_operator import __version__
from bke_operator.api import names
from bke_operator.api.errors import Error
from bke_operator.manifests import Options
from bke_operator.sandbox.supply import conda
from bke_operator.sandbox.supply.cache import Cache

HELM = "4.2.0"
DIST = Path("dist")
STEM = f"{names.OPERATOR}-{__version__}"


def build(image: str, scratch: Path) -> None:
    """Build the files of a release. They replace dist/ only once every one has been built."""
    files = scratch / "dist"
    run(sys.executable, "-m", "bke_operator.manifests", "--check")
    run(sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", files)
    (wheel,) = files.glob("*.whl")
    python = install(wheel, scratch / "venv")
    manifests = run(python, "-I", "-m", "bke_operator", "install", "--print", f"--image={image}")
    (files / f"{STEM}.yaml").write_text(manifests)
    for path in Path("deploy/clusterctl").rglob("*.yaml"):
        shutil.copy(path, files)
    package_chart(image, scratch / "chart", files)
    (files / f"{STEM}.cdx.json").write_text(sbom(python))
    (files / "SHA256SUMS").write_text(checksums(files))
    if DIST.exists():
        shutil.rmtree(DIST)
    shutil.move(files, DIST)


def install(wheel: Path, prefix: Path) -> Path:
    """Install the wheel and its pinned dependencies, and nothing else. Return their Python."""
    venv.create(prefix, symlinks=True)
    python = prefix / "bin/python"
    pip = (sys.executable, "-m", "pip", "--python", python)
    run(*pip, "install", "--no-compile", "--constraint=constraints.txt", wheel)
    return python


def package_chart(image: str, copy: Path, files: Path) -> None:
    """Make the package of a copy of the chart whose default image is `image`."""
    shutil.copytree(Path("charts", names.OPERATOR), copy)
    values = copy / "values.yaml"
    values.write_text(values.read_text().replace(json.dumps(Options().image), json.dumps(image)))
    spec = f"kubernetes-helm=={HELM}"
    prefix = conda.environment(Cache.default(), f"helm-{HELM}", "Fetching Helm", spec)
    run(prefix / "bin/helm", "package", copy, "--destination", files)


def sbom(python: Path) -> str:
    """Describe the packages of that Python in CycloneDX, with ours as the subject."""
    options = ("--pyproject=pyproject.toml", "--output-reproducible")
    document = json.loads(
        run(sys.executable, "-m", "cyclonedx_py", "environment", *options, python)
    )
    document["metadata"]["component"]["version"] = __version__  # pyproject.toml does not have it
    return json.dumps(document, indent=2) + "\n"


def checksums(files: Path) -> str:
    return "".join(
        f"{hashlib.sha256(path.read_bytes()).hexdigest()}  {path.name}\n"
        for path in sorted(files.iterdir())
    )


def run(*argv: str | Path) -> str:
    """Run a program and return its output. PYTHONPATH could add packages to the SBOM."""
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(argv, capture_output=True, text=True, env=environment)
    if done.returncode:
        raise Error(f"`{' '.join(map(str, argv))}` failed:\n{done.stdout}{done.stderr}".strip())
    return done.stdout


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    about = "the image that the chart and the manifests name; default: %(default)s"
    parser.add_argument("image", nargs="?", default=Options().image, help=about)
    image = parser.parse_args().image
    try:
        with tempfile.TemporaryDirectory() as scratch:
            build(image, Path(scratch))
    except Error as error:
        sys.exit(f"error: {error}")
    print(*sorted(DIST.iterdir()), sep="\n")


if __name__ == "__main__":
    main()
