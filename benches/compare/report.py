"""Turns runs into the lines of a Markdown table."""

from dataclasses import dataclass
from statistics import median

from .workload import Figures

HEADER = (
    "| Row | Work | Lough | Peer | Ratio | Target | Server CPU s | Client CPU s | Memory MB | Disk MB |\n"
    "|---|---|---|---|---|---|---|---|---|---|"
)


@dataclass
class Comparison:
    row: str
    work: str
    ours: list[Figures]
    theirs: list[Figures]
    target: float | None
    figure: str = "records_per_second"

    def __str__(self) -> str:
        is_rate = self.figure == "records_per_second"
        ours, theirs = ([run[self.figure] for run in runs] for runs in (self.ours, self.theirs))
        ratio = median(ours) / median(theirs)
        target = ""
        if self.target is not None:
            met = ratio >= self.target if is_rate else ratio <= self.target
            target = f"{self.target:g}x, {'met' if met else 'missed'}"

        if is_rate:
            unit, factor, digits = ("M/s", 1e-6, 2) if median(theirs) >= 2e5 else ("k/s", 1e-3, 1)
        elif self.figure == "server_cpu_seconds_per_gb":
            unit, factor, digits = "s/GB", 1, 2
        elif self.figure == "memory_bytes":
            unit, factor, digits = "MB", 1e-6, 0
        else:
            unit, factor, digits = ("ms", 1, 1) if median(theirs) >= 1 else ("µs", 1e3, 0)

        def spread(values: list[float]) -> str:
            middle, least, most = (
                f"{value * factor:.{digits}f}" for value in (median(values), min(values), max(values))
            )
            return f"{middle} {unit} ({least}-{most})"

        costs = [
            self._both("server_cpu_seconds", 1, 1),
            self._both("client_cpu_seconds", 1, 1),
            self._both("memory_bytes", 1e6, 0),
            self._both("disk_bytes", 1e6, 0),
        ]
        cells = [self.row, self.work, spread(ours), spread(theirs), f"**{ratio:.2f}x**", target, *costs]
        return f"| {' | '.join(cells)} |"

    def _both(self, cost: str, unit: float, digits: int) -> str:
        """Ours and then the peer's, where it has one."""
        medians = (median(run[cost] for run in runs) for runs in (self.ours, self.theirs) if cost in runs[0])
        return " / ".join(f"{value / unit:.{digits}f}" for value in medians)
