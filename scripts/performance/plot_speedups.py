"""Chart `vs-vsr benchmark --baseline --json`: plot_speedups.py REPORT.json CHART.png

It needs the extra `bench`.
"""

import json
import sys
from pathlib import Path

from matplotlib.figure import Figure

report_path, chart_path = map(Path, sys.argv[1:])
speedups = {}
for result in json.loads(report_path.read_text("utf-8"))["results"]:
    if result["baseline_fps"]:
        size = "×".join(map(str, result["size"]))
        label = ", ".join(map(str, [result["model"], size, *result["arguments"].values()]))
        speedups[label] = result["fps"] / result["baseline_fps"]
figure = Figure((7, 0.8 + 0.3 * len(speedups)), layout="constrained")
axes = figure.subplots()
axes.bar_label(axes.barh([*speedups], [*speedups.values()], color="#3572a5"), fmt=" %.1f×")
axes.axvline(1, color="black", linewidth=0.8)
axes.invert_yaxis()
axes.set_xlabel("speed, as a multiple of eager fp32 torch")
axes.spines[["top", "right"]].set_visible(False)
figure.savefig(chart_path, dpi=110)
