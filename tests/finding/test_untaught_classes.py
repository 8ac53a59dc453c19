import pytest
import torch
import yaml
from torch.nn import functional as F

from adefs_d2 import Recogniser


@pytest.fixture(scope="module")
def knows_green_by_name(
    stand_ins, paint_discs, write_scenes, teach_options, tiny_siglip, tmp_path_factory
):
    """Red and blue are taught. The stand-in text tower knows what each colour's disc looks like."""
    folder = tmp_path_factory.mktemp("named")
    settings = {"_BASE_": str(teach_options["config"]), "MODEL": {"ENCODERS": [tiny_siglip]}}
    (folder / "config.yaml").write_text(yaml.safe_dump(settings))
    options = teach_options | {"config": folder / "config.yaml"}
    discs = [("red", 60, 60), ("blue", 200, 70), ("green", 90, 180), ("yellow", 250, 190)]
    labels = write_scenes(folder / "all", [discs], margin=0)
    tower = Recogniser.teach(labels, **options | {"preset": "predict-only"})
    tower.add({"ground": [paint_discs([])]})
    seen = tower.examples
    means = F.one_hot(seen.classes).float().T @ seen.tensors["encoded"]
    vectors = dict(zip(seen.labels, 0.12 * torch.linalg.pinv(means).T, strict=True))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            "adefs_d2.recogniser.names.embed_classes",
            lambda model, phrases: torch.stack([vectors[own[0]] for own in phrases]),
        )
        labels = write_scenes(folder / "two", [discs[:2]] * 2)
        return Recogniser.teach(labels, descriptions={"green": ""}, **options)


def test_a_class_with_only_a_name_is_found_beside_the_taught_ones(knows_green_by_name, paint_discs):
    discs = [("red", 60, 50), ("green", 147, 110), ("blue", 250, 180), ("yellow", 67, 190)]
    without_green, blank = paint_discs(discs[::2]), torch.zeros(50, 50, 3).byte().numpy()
    found, taught_only, nothing = knows_green_by_name.find(
        [paint_discs(discs), without_green, blank]
    )
    assert found.counts == {"red": 1, "green": 1, "blue": 1}
    (green,) = (item for item in found.objects if item.label == "green")
    assert green.box == pytest.approx((127, 90, 40, 40), abs=3) and green.mask
    assert taught_only.counts == {"red": 1, "blue": 1} and not nothing.objects
