"""Builds this repository's executables."""

import json
import subprocess
from pathlib import Path

ROOT = Path(__file__).parent.parent.parent
TARGET = ROOT / "target"


MANIFEST = """
package = {{ name = "fetch", edition = "2021" }}
lib = {{ path = "none.rs" }}
dependencies = {{ {name} = {{ version = "={version}", default-features = false }} }}
workspace = {{}}
"""


def crate_source(name: str, version: str) -> Path:
    """Has Cargo fetch a crate, and returns its folder."""
    manifest = TARGET / "fetch" / name / "Cargo.toml"
    manifest.parent.mkdir(parents=True, exist_ok=True)
    manifest.write_text(MANIFEST.format(name=name, version=version))
    metadata = json.loads(subprocess.check_output(["cargo", "metadata", "--format-version=1"], cwd=manifest.parent))
    return Path(next(it for it in metadata["packages"] if it["name"] == name)["manifest_path"]).parent


def build(*target: str) -> Path:
    """Builds one target with the release profile, and returns its executable."""
    command = ["cargo", "build", "--release", "--message-format=json-render-diagnostics", *target]
    messages = map(json.loads, subprocess.check_output(command, cwd=ROOT).splitlines())
    return next(
        Path(it["executable"]) for it in messages if it.get("executable") and it["target"]["name"] == target[-1]
    )
