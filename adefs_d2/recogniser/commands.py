"""The work of `adefs teach`, `predict` and `export`. Outputs are checked before the slow part."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from adefs_d2.common.errors import UserError, some_of
from adefs_d2.recogniser.inputs import Boxes, check_photos, list_queries
from adefs_d2.recogniser.pictures import draw_predictions, picture_paths
from adefs_d2.recogniser.predictions import WRITERS
from adefs_d2.recogniser.predictor import Predictor, check_free, load_checkpoint
from adefs_d2.recogniser.teaching import Recogniser
from adefs_d2.visualize.drawing import save_picture

CHECKPOINT_SUFFIXES = (".pth", ".pkl")
MIX_NAMES = {
    "pooled": "pooled over the object",
    "summary": "the trunk's summary of the view",
    "both": "pooled over the object, and the trunk's summary of the view",
}


def teach(
    examples: Path,
    *,
    output: Path | None,
    add_to: Path | None,
    weights: Path | None,
    config: Path | None,
    device: str | None,
    image_folder: Path | None,
    skip_damaged: bool,
    overwrite: bool,
) -> None:
    target = output or add_to
    if target is None:
        raise UserError("Name the recogniser with --output FILE.safetensors, or use --add-to.")
    if target.suffix in CHECKPOINT_SUFFIXES:
        raise UserError(f"{target} would pass for a checkpoint. End its name in .safetensors.")
    overwrite = overwrite or output is None
    check_free(target, overwrite)
    if add_to:
        recogniser = Recogniser.load(add_to, device=device)
        added = recogniser.add(examples, image_folder=image_folder, skip_damaged=skip_damaged)
        print(f"New examples: {added}")
    else:
        recogniser = Recogniser.teach(
            examples,
            weights=weights,
            config=config,
            device=device,
            image_folder=image_folder,
            skip_damaged=skip_damaged,
        )
    recogniser.save(target, overwrite=overwrite)
    print(f"{describe(recogniser)}\nWrote {target}")


def describe(recogniser: Recogniser) -> str:
    counts, trial = recogniser.examples.counts, recogniser.leave_one_out()
    wrong = Counter(item.label for item, _ in trial.mistakes)
    width = max(map(len, ["class", *counts]))
    lines = [f"{'class':{width}}  examples  right when left out"]
    for label, count in counts.items():
        lines.append(
            f"{label:{width}}  {count:8}  {count - wrong[label] if count > 1 else '-':>19}"
        )
    lines.append(f"Features: {MIX_NAMES[recogniser.head.mix or 'pooled']}")
    if trial.accuracy is None:
        lines.append("Leave-one-out accuracy: not known until a class has two examples")
    else:
        right = trial.tested - len(trial.mistakes)
        lines.append(f"Leave-one-out accuracy: {trial.accuracy:.1%} ({right} of {trial.tested})")
    if trial.mistakes:
        mistakes = (f"  {item.name}: {item.label}, taken for {to}" for item, to in trial.mistakes)
        lines.append(some_of(mistakes, 8, "\n"))
    return "\n".join(lines)


def predict(
    model: Path,
    images: Sequence[Path],
    *,
    boxes: Boxes | None,
    output: Path | None,
    pictures: Path | None,
    top_k: int,
    unknown_below: float,
    device: str | None,
    image_folder: Path | None,
    skip_damaged: bool,
    overwrite: bool,
) -> None:
    if output:
        if output.suffix.lower() not in WRITERS:
            raise UserError(f"--output {output} must end in {' or '.join(WRITERS)}.")
        _check_output(output, [model, *images], overwrite)
    if pictures and pictures.is_file():
        raise UserError(f"--pictures {pictures} is a file. Give a folder.")
    predictor = open_predictor(model, device)
    photos = check_photos(list_queries(images, boxes, image_folder), skip_damaged)
    paths = picture_paths(photos, pictures) if pictures else []
    for path in paths:
        check_free(path, overwrite)
    predictions = []
    answers = predictor.predict_photos(photos, top_k, unknown_below)
    for number, (photo, said, own) in enumerate(answers):
        predictions += own
        if pictures:
            save_picture(paths[number], draw_predictions(photo, said, own))
    if output:
        WRITERS[output.suffix.lower()](output, predictions)
        unknown = sum(item.label is None for item in predictions)
        print(f"Wrote {output} (predictions: {len(predictions)}, unknown: {unknown})")
    else:
        print("\n".join(map(str, predictions)))
    if pictures:
        print(f"Wrote {pictures} (pictures: {len(paths)})")


def export(model: Path, output: Path, overwrite: bool) -> None:
    _check_output(output, [model], overwrite)
    open_predictor(model, "cpu").export(output, overwrite=overwrite)
    print(f"Wrote {output}")


def open_predictor(path: Path, device: str | None) -> Predictor:
    if path.suffix in CHECKPOINT_SUFFIXES:
        return load_checkpoint(path, device)
    return Recogniser.load(path, device=device)


def _check_output(output: Path, inputs: Sequence[Path], overwrite: bool) -> None:
    if output.resolve() in map(Path.resolve, inputs):
        raise UserError(f"{output} is one of the inputs. Choose another --output.")
    check_free(output, overwrite)
