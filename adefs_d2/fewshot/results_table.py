"""Few-shot results as text."""

from typing import Any

from adefs_d2.common.errors import some_of

RESULTS, RESULTS_VERSION = "fewshot.json", 1


def with_interval(mean: float, interval: float | None) -> str:
    return f"{mean:.1f}" if interval is None else f"{mean:.1f} ±{interval:.1f}"


def caveats(results: dict[str, Any]) -> list[str]:
    """What a reader must know before comparing these figures with others."""
    facts = {
        "generated scenes, not ADE20K": results["benchmark"]["generated"],
        "pretrained weights": results["pretrained"],
        "untrained weights": not results["pretrained"] and not results["weights_sha256"],
        "images cropped to their boxes": results["benchmark"]["box_crop"],
        "uses novel-class attributes": any(row["novel_attributes"] for row in results["results"]),
    }
    return [text for text, holds in facts.items() if holds]


def format_results(results: dict[str, Any]) -> str:
    header = ["split", "protocol", "classifier", "ways", "shots", "top-1", "top-5", "top-1/class"]
    table = [header] + [
        [str(row[key]) for key in header[:5]]
        + [
            with_interval(row[key], row[f"{key}_ci95"])
            for key in ("top1", "top5", "top1_per_class")
        ]
        for row in results["results"]
    ]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    lines = ["  ".join(map(str.ljust, cells, widths)).rstrip() for cells in table]
    lines.append("Accuracy in percent, with the 95% interval over support draws or episodes.")
    lines += [f"Note: {text}." for text in caveats(results)]
    # Episodes need more regions of a class than the other protocols, so may leave out more.
    left_out = dict.fromkeys(
        (row["split"], row["shots"], row["protocol"] == "episodes", tuple(row["left_out"]))
        for row in results["results"]
    )
    return "\n".join(
        lines
        + [
            f"Too few regions for {'episodes of ' * episodes}{shots} shots in {split}, "
            f"so left out: {some_of(names, 20, '; ')}"
            for split, shots, episodes, names in left_out
            if names
        ]
    )
