import os
import string
import subprocess
import sys
from pathlib import Path

import pytest

# Tests run side by side, and the small models here gain nothing from threads.
os.environ["OMP_NUM_THREADS"] = "1"
# Only the tests in gpu/ want a GPU. The others expect the CPU's results, bit for bit.
if not os.environ.get("ADEFS_TEST_GPU"):
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    os.environ["ADEFS_RUNTIME"] = "fp32"

REPOSITORY = Path(__file__).parents[1]
TINY = Path(__file__).parent / "tiny.yaml"


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Our caches start empty; downloaded models stay where they are."""
    home_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    os.environ.setdefault("HF_HOME", str(home_cache / "huggingface"))
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("ADEFS_TEST_DATA"):
        pytest.skip("ADEFS_TEST_DATA does not name the folder of real samples")
    return Path(os.environ["ADEFS_TEST_DATA"]).resolve()


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    """200 generated scenes in ADE20K's 2016 layout. Do not change them."""
    from adefs_d2.scenes import generate_scenes

    folder = tmp_path_factory.mktemp("generated") / "scenes"
    generate_scenes(folder, images=200)
    return folder


@pytest.fixture(scope="session")
def benchmark_folder(scenes):
    """14 base, 6 novel-val and 12 novel-test classes. Do not change it."""
    from adefs_d2.benchmark.build import BuildOptions, build_benchmark

    folder = scenes.parent / "benchmark"
    build_benchmark(scenes, folder, BuildOptions(base_min=25, novel_min=7, workers=1))
    return folder


@pytest.fixture(scope="session")
def make_small_benchmark(tmp_path_factory):
    """Makes a benchmark of its own few scenes, with no novel-val classes."""
    from adefs_d2.benchmark.build import BuildOptions, build_benchmark
    from adefs_d2.scenes import generate_scenes

    def make(images, base_min, novel_min):
        folder = tmp_path_factory.mktemp("small")
        generate_scenes(folder / "scenes", images=images)
        options = BuildOptions(base_min=base_min, novel_min=novel_min, novel_val=0, workers=1)
        build_benchmark(folder / "scenes", folder / "benchmark", options)
        return folder / "benchmark"

    return make


@pytest.fixture(scope="session")
def tiny_config(benchmark_folder, tmp_path_factory):
    """Makes a config from tests/tiny.yaml and KEY, VALUE pairs, with a new OUTPUT_DIR."""
    from adefs_d2.config import load_config

    def make(*overrides, file=TINY):
        output = tmp_path_factory.mktemp("run")
        paths = ["DATASETS.ROOT", benchmark_folder, "OUTPUT_DIR", output, "MODEL.DEVICE", "cpu"]
        return load_config(file, [*paths, *overrides])

    return make


@pytest.fixture(scope="session")
def tiny_run(tiny_config):
    """The folder of a few steps of training with attributes, with its fewshot.json."""
    from adefs_d2.engine.curriculum import train
    from adefs_d2.engine.evaluate import finetune_and_evaluate

    sources = ("SUPERVISION.SOURCES", ["attributes"])
    folder = Path((cfg := tiny_config(*sources)).OUTPUT_DIR)
    train(cfg)
    weights = folder / "model_final.pth"
    finetune_and_evaluate(tiny_config(*sources, "OUTPUT_DIR", folder, "MODEL.WEIGHTS", weights))
    return folder


@pytest.fixture
def adefs(capsys):
    """Runs the command in this process, and returns (exit status, stdout, stderr)."""
    from adefs_d2.cli import main

    def run(*arguments):
        capsys.readouterr()
        try:
            main([str(argument) for argument in arguments])
            status = 0
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return run


@pytest.fixture(scope="session")
def start_adefs():
    """Starts the command in a new process group, with its output in one pipe."""

    def start(*arguments, **options):
        return subprocess.Popen(
            [sys.executable, "-m", "adefs_d2", *map(str, arguments)],
            env=os.environ | {"PYTHONPATH": str(REPOSITORY)},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
            **options,
        )

    return start


@pytest.fixture(scope="session")
def tiny_siglip(tmp_path_factory):
    """The folder of a SigLIP with random weights, for 32-pixel windows, that reads letters."""
    import tokenizers
    import torch
    from transformers import PreTrainedTokenizerFast, SiglipConfig, SiglipModel

    folder = tmp_path_factory.mktemp("siglip")
    vocabulary = {token: n for n, token in enumerate(["<pad>", "?", *string.ascii_lowercase])}
    letters = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, [], unk_token="?"))
    PreTrainedTokenizerFast(tokenizer_object=letters, pad_token="<pad>").save_pretrained(folder)
    sizes = {"hidden_size": 24, "intermediate_size": 32}
    sizes |= {"num_hidden_layers": 1, "num_attention_heads": 2}
    text = {"vocab_size": 28, "max_position_embeddings": 16, "bos_token_id": 0, "eos_token_id": 0}
    image = {"image_size": 32, "patch_size": 8}
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        model = SiglipModel(SiglipConfig(text_config=sizes | text, vision_config=sizes | image))
        attention = model.vision_model.head.attention
        torch.nn.init.normal_(attention.in_proj_bias, std=0.1)  # zeros would hide mistakes
    model.save_pretrained(folder)
    return str(folder)
