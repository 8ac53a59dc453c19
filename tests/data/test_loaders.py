import pytest
import torch

from adefs_d2.benchmark.folder import Benchmark
from adefs_d2.common.errors import UserError
from adefs_d2.data.datasets import RegionDataset
from adefs_d2.data.loaders import evaluation_loader, training_loader
from adefs_d2.data.mapper import RegionMapper
from adefs_d2.data.samplers import shuffled_batches


def test_a_step_is_the_same_with_workers_and_after_a_restart(benchmark, tiny_config):
    dataset = RegionDataset(benchmark, benchmark.regions_in("base_train"))

    def last_batch(workers, steps):
        random_views = "INPUT.RANDOM_FLIP", "horizontal", "INPUT.COLOR_JITTER", 0.3
        cfg = tiny_config("DATALOADER.NUM_WORKERS", workers, *random_views)
        sampler = shuffled_batches(dataset.image_sizes(), 4, cfg.SEED, group=True)
        mapper = RegionMapper.from_config(cfg, training=True)
        return list(training_loader(cfg, dataset, mapper, sampler, steps, 8))[-1]

    unbroken, restarted = last_batch(0, range(5)), last_batch(2, range(3, 5))
    assert torch.equal(unbroken.images, restarted.images)
    assert torch.equal(unbroken.rois, restarted.rois)


@pytest.mark.parametrize("view", ["image", "region"])
def test_evaluation_sees_every_region_once(view, benchmark, tiny_config):
    cfg = tiny_config(
        "INPUT.VIEW", view, "INPUT.REGION.SIZE", 16, "MODEL.ROI_HEADS.BATCH_SIZE_PER_IMAGE", 1
    )
    regions = benchmark.regions_in("novel_val")
    dataset = RegionDataset(benchmark, regions, one_region_each=view == "region")
    loader = evaluation_loader(cfg, dataset, RegionMapper.from_config(cfg, training=False), 8)
    assert torch.cat([batch.regions for batch in loader]).tolist() == regions.tolist()


def test_a_missing_image_in_a_worker_is_one_plain_error(benchmark_folder, tiny_config, tmp_path):
    benchmark, cfg = Benchmark(benchmark_folder), tiny_config("DATALOADER.NUM_WORKERS", 1)
    benchmark.image_root = tmp_path
    dataset = RegionDataset(benchmark, benchmark.regions_in("novel_val"))
    with pytest.raises(UserError, match=r"^\S+\.jpg is missing\.$"):
        list(evaluation_loader(cfg, dataset, RegionMapper.from_config(cfg, training=False), 8))
