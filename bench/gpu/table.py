"""Prints the table of ratios and its summary from the JSON of a run. Above 1, Tilewright is faster."""

import json
import statistics
import sys
from pathlib import Path

OURS = ("tilewright", "tilewright.triton")
LIBRARIES = ("cuBLAS", "cuDNN", "a copy", "by hand")


def empty_result(row):
    facts = ("name", "family", "operations", "bytes_moved", "is_large", "is_in_means")
    return {fact: getattr(row, fact) for fact in facts} | {"contenders": {}}


def times(row, contender):
    return row["contenders"].get(contender, {}).get("us", [])


def ratio(row, *peers, ours="tilewright"):
    """Our speed over that of the fastest of the peers, as the median over the rounds. None if a side has no time."""
    pairs = [list(zip(times(row, peer), times(row, ours), strict=False)) for peer in peers]
    return min((statistics.median(theirs / mine for theirs, mine in each) for each in pairs if each), default=None)


def ratios(rows, *peers, ours="tilewright"):
    return {row["name"]: value for row in rows if (value := ratio(row, *peers, ours=ours))}


def heading(figures):
    versions = ", ".join(f"{name} {version}" for name, version in figures["versions"].items())
    columns = "Work", "µs", "Rate", "Of the library", "Of TileLang", "Of Triton", "Triton source, of Triton"
    return f"{figures['device']}; {versions}\n\n| {' | '.join(columns)} |\n|---|" + "---:|" * (len(columns) - 1)


def line(row):
    cells = ["", ""]
    if times(row, "tilewright"):
        us = statistics.median(times(row, "tilewright"))
        rate = f"{row['operations'] / us / 1e6:.0f} TFLOP/s" if row["operations"] else None
        cells = [f"{us:.1f}", rate or f"{row['bytes_moved'] / us / 1e6:.2f} TB/s"]
    for ours, *peers in ("tilewright", *LIBRARIES), (OURS[0], "tilelang"), (OURS[0], "triton"), (OURS[1], "triton"):
        value, is_entered = ratio(row, *peers, ours=ours), row["contenders"].keys() & peers
        cells.append(f"{value:.3f}" if value else "none" if is_entered else "")
    return f"| {row['name']} | {' | '.join(cells)} |"


def faults(rows):
    """What went wrong on our side. A peer may refuse a configuration or get it wrong, and we may not."""
    found = [f"{row['name']}: {row['error']}" for row in rows if "error" in row]
    for row in rows:
        for ours in OURS:
            failures = row["contenders"].get(ours, {}).get("failures", {})
            found += [f"{row['name']}, {ours}, {config}: {cause}" for config, cause in failures.items()]
    return found


def goal(title, rows, peers, mean_goal, least_goal, ours="tilewright"):
    """A goal is missed too if a row that a peer ran has no time of ours."""
    values = ratios(rows, *peers, ours=ours)
    if not values:
        return f"| {title} | 0 | | | | not measured |"
    mean, least = statistics.geometric_mean(values.values()), min(values, key=values.get)
    is_whole = not any("error" in row or (not times(row, ours) and any(times(row, p) for p in peers)) for row in rows)
    wanted = ", ".join(f"{name} {value:.2f}" for name, value in (("mean", mean_goal), ("least", least_goal)) if value)
    verdict = "met" if is_whole and mean >= mean_goal and values[least] >= least_goal else "missed"
    return f"| {title} | {len(values)} | {mean:.3f} | {values[least]:.3f}, {least} | {wanted} | {wanted and verdict} |"


def summary(rows):
    large, means = [row for row in rows if row["is_large"]], [row for row in rows if row["is_in_means"]]
    memory = [row for row in rows if row["family"] == "Memory-bound"]
    products = [row for row in rows if row["operations"]]
    lines = [
        "\n| Summary | Rows | Geometric mean | Least | Goal | |\n|---|---:|---:|---|---|---|",
        goal("Large GEMMs, of cuBLAS", [row for row in large if row["family"] != "Attention"], ["cuBLAS"], 1, 0.95),
        goal(
            "Long attention at size 128, of cuDNN",
            [row for row in large if row["family"] == "Attention"],
            ["cuDNN"],
            0,
            0.95,
        ),
        goal("The same source, of TileLang", means, ["tilelang"], 1.05, 0.95),
        goal("The same source, of Triton", means, ["triton"], 1.05, 0.95, OURS[1]),
        goal("Products and attention alone, of TileLang", products, ["tilelang"], 0, 0),
        goal("Products and attention alone, of Triton", products, ["triton"], 0, 0, OURS[1]),
        goal("Memory-bound, of the faster of both", memory, ["tilelang", "triton"], 0, 0),
        goal("Memory-bound, of a copy", memory, ["a copy"], 0, 0),
    ]
    return "\n".join(lines + [f"\nFAULT {fault}" for fault in faults(rows)])


if __name__ == "__main__":
    figures = json.loads(Path(sys.argv[1]).read_text())
    print(heading(figures), *map(line, figures["rows"]), summary(figures["rows"]), sep="\n")
