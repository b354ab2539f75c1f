"""The tests of franz-go's `pkg/kgo` that use a broker."""

import json
import subprocess
from pathlib import Path

from ..compare.wire import MODULE
from .calls import functions, reached
from .suite import FOLDER, Case, Suite

# The version is the one in `benches/wire/go.mod`. Before it changes, read what the new tests connect to.
PACKAGE = "github.com/twmb/franz-go"
LEFT_OUT = dict.fromkeys(
    ["TestSCRAMAuth", "TestSCRAMAuthBadCredentials", "TestOAuthAuth"], "a security test, which needs a SASL listener"
)


def suite() -> Suite:
    download = subprocess.check_output(["go", "mod", "download", "-json", PACKAGE], cwd=MODULE)
    source, runner = Path(json.loads(download)["Dir"]) / "pkg" / "kgo", FOLDER / "build" / "kgo.test"
    subprocess.run(["go", "test", "-c", "-vet=off", "-o", runner, f"{PACKAGE}/pkg/kgo"], cwd=MODULE, check=True)
    bodies = functions("".join(path.read_text() for path in sorted(source.glob("*_test.go"))))
    # The rest are unit tests, some of which dial fixed ports.
    tests = [name for name in bodies if name.startswith("Test") and "getSeedBrokers" in reached(name, bodies)]

    def cases(address: str, _: Path) -> list[Case]:
        environment = {"KGO_SEEDS": address, "KGO_TEST_RF": "1"}
        return [case(name, environment) for name in tests]

    def case(name: str, environment: dict[str, str]) -> Case:
        command = [str(runner), "-test.v", f"-test.run=^{name}$"]
        return Case(name, command, environment, lambda output: f"--- PASS: {name} (" in output)

    return Suite("franz-go", cases, LEFT_OUT)
