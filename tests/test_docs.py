"""The manual's commands run, its links lead somewhere, and its settings exist."""

import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from adefs_d2.cli import make_parser
from adefs_d2.config import config_from_settings
from adefs_d2.config.files import find_config, flatten

REPOSITORY = Path(__file__).parents[1]
PAGES = sorted([*REPOSITORY.glob("*.md"), *REPOSITORY.glob("d*/*.md")])
TINY_SCHEDULE = [
    *("SOLVER.MAX_ITER", 2, "SOLVER.IMS_PER_BATCH", 2, "DATASETS.MAX_PER_CLASS", 20),
    *("INPUT.MIN_SIZE_TRAIN", 64, "INPUT.MIN_SIZE_TEST", 64, "MODEL.RESNETS.STEM_OUT_CHANNELS", 8),
    *("FEWSHOT.TRIALS", 2, "FEWSHOT.TUNE", False, "FEWSHOT.LEARNING_STEPS", 2),
    *("EPISODES.QUERIES", 2, "EPISODES.PER_BATCH", 1, "DATALOADER.NUM_WORKERS", 0),
]
each_page = pytest.mark.parametrize(
    "page", PAGES, ids=lambda page: str(page.relative_to(REPOSITORY))
)


def commands(page, language):
    """The arguments of each adefs command in the page's blocks of that language."""
    for block in re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL):
        for line in block.replace("\\\n", " ").splitlines():
            if line.removeprefix("$ ").startswith("adefs "):
                yield shlex.split(line.removeprefix("$ "), comments=True)[1:]


def anchors(page):
    """Those that GitHub makes of the page's headings."""
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    headings = re.findall(r"^#+ (.+)", prose, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [p for p in PAGES if any(commands(p, "sh"))], ids=lambda p: p.name)
def test_the_commands_on_generated_scenes_run(page, adefs, scenes, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(scenes, "scenes")
    adefs("build", "scenes", "--output", "datasets/scenes", "--base-min", 25, "--novel-min", 7)
    for arguments in commands(page, "sh"):
        schedule = TINY_SCHEDULE if arguments[0] in ("train", "fewshot", "reproduce") else []
        status, _, message = adefs(*arguments, *schedule)
        assert status == 0, (arguments, message)


@each_page
def test_commands_that_need_other_data_parse(page):
    for arguments in commands(page, "console"):
        assert make_parser().parse_args(arguments).run


@each_page
def test_links_configs_and_settings_exist(page):
    text = page.read_text()
    for target in re.findall(r"\]\((?!http|#)([^)#]+)", text):
        assert (page.parent / target).exists(), target
    for config in re.findall(r"configs/[\w/]+\.yaml", text):
        assert find_config(config)
    keys = flatten(defaults := config_from_settings({}))
    roots = "|".join(root for root in defaults if root != "SUPERVISION")
    for key in re.findall(rf"(?<![\w.])(?:{roots})(?:\.[A-Z0-9_]+)+", text):
        assert any(known == key or known.startswith(f"{key}.") for known in keys), key


@each_page
def test_links_name_headings_that_exist(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#([^)]+)\)", page.read_text()):
        assert anchor in anchors(page.parent / target if target else page), f"{target}#{anchor}"


@pytest.mark.skipif(not (REPOSITORY / ".git").exists(), reason="not a git checkout")
def test_no_tracked_file_holds_conflict_markers():
    command = ["git", "grep", "-I", "-n", "-E", r"^(<{7}|>{7}|\|{7})( |$)|^={7}$"]
    found = subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True, check=False)
    assert found.returncode == 1, found.stdout + found.stderr  # 1 means no match
