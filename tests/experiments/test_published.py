from adefs_d2.config.files import SHIPPED, read_config
from adefs_d2.experiments.published import choose_tables, published_tables

ROWS = [(table, row) for table in published_tables().values() for row in table.rows]


def test_every_paper_config_is_in_a_table_and_every_row_has_a_config():
    shipped = {
        path.relative_to(SHIPPED).with_suffix("").as_posix()
        for pattern in ("paper/*.yaml", "agam/cub_*.yaml", "agam/sun_*.yaml")
        for path in SHIPPED.glob(pattern)
    }
    assert {row.config for _, row in ROWS} == shipped


def test_a_figure_that_the_papers_print_twice_is_the_same_both_times():
    seen = {}
    for table, row in ROWS:
        assert len(row.paper) in (0, len(table.columns))
        for column, figure in zip(table.columns, row.paper, strict=False):
            assert seen.setdefault((row.config, column), figure) == figure, row


def test_agam_gains_are_those_that_the_slides_print():
    printed = {
        "cub_conv4": [8.76, 2.24, 22.86, 9.75, 8.36, 1.35],
        "sun_conv4": [9.23, 2.47, 7.39, 0.81, 9.47, 1.31],
    }
    for name, gains in printed.items():
        rows = published_tables()[name].rows
        pairs = zip(rows[2::3], rows[::3], strict=True)
        assert gains == [round(a.paper[n] - b.paper[n], 2) for a, b in pairs for n in (0, 1)]


def test_paper_configs_are_named_after_their_sources_and_depth():
    for path in SHIPPED.glob("paper/*.yaml"):
        if path.stem != "control_R18":
            settings = read_config(path)
            sources = settings.get("SUPERVISION.SOURCES", [])
            ending = f"{'_'.join(sources) or 'baseline'}_R{settings['MODEL.RESNETS.DEPTH']}"
            assert path.stem.endswith(ending)
            is_curriculum = bool(sources) and not path.stem.startswith("joint")
            assert settings.get("SUPERVISION.CURRICULUM", False) == is_curriculum


def test_every_agam_table_has_the_control_without_attributes():
    for table in choose_tables(["all"], {"cub", "sun"}).values():
        controls = [read_config(SHIPPED / f"{r.config}.yaml") for r in table.rows if r.control]
        assert controls
        for settings in controls:
            assert settings["MODEL.AGAM.ENABLED"] and not settings["MODEL.AGAM.USE_ATTRIBUTES"]


def test_the_help_names_every_table(adefs):
    text = adefs("reproduce", "--help")[1]
    assert all(name in text for name in published_tables() if not name.startswith("table"))
