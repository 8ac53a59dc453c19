from adefs_d2.sources import (
    ClassInfo,
    LabelledImage,
    Segment,
    Source,
    Task,
    base,
    open_photos,
    register_source,
)


class Tiles(Source):
    dataset = "tiles"

    @classmethod
    def recognises(cls, path):
        return path.suffix == ".tiles"

    def tasks(self):
        self.image_root = self.root.parent
        names = self.root.read_text().split()
        return [Task(name, (self.root,)) for name in names], len(names)

    def read(self, task):
        segments = [Segment(4, (0, 0, 20, 20), 400)]
        return LabelledImage(task.name, 60, 80, segments=segments, classes=[ClassInfo(4, "tile")])


def test_a_new_format_is_one_registered_class(build, tmp_path):
    (path := tmp_path / "floor.tiles").write_text("a.jpg b.jpg")
    register_source(Tiles)
    try:
        document = build.every_class(path, "--workers", 2)
    finally:
        base.SOURCES.remove(Tiles)
    assert document["categories"] == [{"id": 4, "name": "tile", "split": "base"}]
    assert [item["bbox"] for item in document["annotations"]] == [[0, 0, 20, 20]] * 2


def test_a_plugin_serves_every_command(tmp_path):
    (path := tmp_path / "floor.tiles").write_text("a.jpg b.jpg")
    register_source(Tiles)
    try:
        for purpose, names in {"teach": ["tile"], "predict": ["tile"], "find": []}.items():
            first, _ = open_photos(path, purpose).read_all()
            assert [segment.name for segment in first.segments] == names
            assert first.source == tmp_path / "a.jpg"
    finally:
        base.SOURCES.remove(Tiles)
