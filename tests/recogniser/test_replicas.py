import json
import os
import shutil
import threading
from itertools import count, islice

import pytest
import torch

from adefs_d2.common.errors import UserError
from adefs_d2.recogniser.replicas import MAX_CHUNK, Replicas
from adefs_d2.sources import Journal, LabelledImage

PATIENCE = 60  # seconds, so that a fault fails a test and does not hang it


@pytest.fixture
def current(monkeypatch):
    """Pretends that there are three GPUs. Gives each thread's current one."""
    chosen = threading.local()
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 3)
    monkeypatch.setattr(torch.cuda, "set_device", lambda name: setattr(chosen, "name", name))
    return chosen


def spread(work, device="cpu,cpu", **options):
    """Numbers stand for photos, and a device's name for its model."""
    replicas = Replicas(lambda name: name, device)
    return replicas.spread(lambda name: lambda photos: (work(name, n) for n in photos), **options)


@pytest.mark.parametrize(
    ("device", "used"), [(None, "012"), ("cuda", "012"), ("cuda:0, cuda:2", "02")]
)
def test_every_given_gpu_works_at_once_in_its_own_thread(device, used, current):
    together = threading.Barrier(len(used), timeout=PATIENCE)

    def work(name, photo):
        together.wait()
        assert current.name == (name if name not in (None, "cuda") else "cuda:0")
        return photo, current.name

    photos, names = zip(*spread(work, device)(range(12)), strict=True)
    assert (photos, set(names)) == (tuple(range(12)), {f"cuda:{index}" for index in used})


@pytest.mark.parametrize("device", ["cuda:1", "cpu"])
def test_one_device_is_used_alone(device, current):
    assert set(spread(lambda name, _: name, device)(range(9))) == {device}


@pytest.mark.parametrize("photos", [0, 1])
def test_no_replica_is_loaded_without_a_photo_for_it(photos, current):
    loaded = []
    work = Replicas(loaded.append, None).spread(lambda _: iter, photos_to_batch=photos)
    assert (list(work(range(photos))), loaded) == (list(range(photos)), [None])


def test_results_keep_their_order_when_a_later_photo_is_done_first():
    second_is_done = threading.Event()

    def work(_, photo):
        assert photo or second_is_done.wait(PATIENCE)
        second_is_done.set()
        return photo

    assert list(spread(work)(range(9))) == list(range(9))


def test_few_photos_are_taken_ahead_and_no_thread_outlives_the_run():
    before, endless = set(threading.enumerate()), count()
    results = spread(lambda _, photo: photo, photos_to_batch=10**9)(endless)
    assert list(islice(results, 3)) == [0, 1, 2]
    results.close()
    assert next(endless) <= 5 * MAX_CHUNK
    assert set(threading.enumerate()) <= before


def test_an_error_follows_the_results_before_it():
    results = spread(lambda _, photo: 6 // (3 - photo))(count())
    assert list(islice(results, 3)) == [2, 3, 6]
    with pytest.raises(ZeroDivisionError):
        next(results)


@pytest.mark.parametrize(
    ("device", "message"),
    [("cuda:0,cuda:3", "lacks cuda:3"), ("0,1", "cpu or cuda:N"), ("cuda:0,", "cpu or cuda:N")],
)
def test_a_wrong_list_is_refused_before_any_loading(device, message, current):
    with pytest.raises(UserError, match=message):
        Replicas(pytest.fail, device)


def test_two_devices_predict_what_one_does(adefs, recogniser_file, examples, tmp_path, monkeypatch):
    photos, read, add = shutil.copytree(examples, tmp_path / "in"), LabelledImage.read, Journal.add

    def predict(name, device):
        options = "--output", tmp_path / name, "--device", device
        return adefs("predict", recogniser_file, photos, *options)

    def interrupted(*arguments):
        add(*arguments)
        raise KeyboardInterrupt

    def vanishing(image, scale):
        if image.name.endswith("3.png"):  # after it was checked
            os.truncate(image.source, 100)
        return read(image, scale)

    assert predict("one.json", "cpu")[0] == 0
    before = set(threading.enumerate())
    with monkeypatch.context() as patch:
        patch.setattr(Journal, "add", interrupted)
        assert predict("two.json", "cpu,cpu")[0] == 130
    assert set(threading.enumerate()) <= before
    monkeypatch.setattr(LabelledImage, "read", vanishing)
    status, printed, message = predict("two.json", "cpu,cpu")
    assert (status, "had done: 1" in printed, "3.png" in message) == (2, True, True)
    one, two = (json.loads((tmp_path / name).read_text()) for name in ("one.json", "two.json"))
    for expected, found in zip(one[:-1], two, strict=True):
        assert found["image"] == expected["image"]
        assert found["top"] == [pytest.approx(guess, abs=1e-4) for guess in expected["top"]]
