"""Shuffling, epochs, resuming and sharding, alone and together."""

import itertools
import pickle

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils.data import DataLoader

import featurestore as fs
from support import market
from support.batches import keys


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    snapshot = fs.build(universe="all", source=market(days=24), pipelines=[], store=tmp_path_factory.mktemp("epochs"))
    return snapshot.dataset({"x": fs.Window(["close"])}, fs.Return(1))


def epoch(dataset, number, **options):
    return keys(dataset.batches(8, shuffle=True, epoch=number, **options))


@settings(max_examples=150)
@given(
    count=st.integers(0, 69),
    size=st.integers(1, 9),
    ranks=st.integers(1, 4),
    by=st.sampled_from(["sample", "date"]),
    shuffle=st.booleans(),
    drop_last=st.booleans(),
    training=st.booleans(),
    skip=st.integers(0, 3),
)
def test_ranks_share_an_epoch(dataset, count, size, ranks, by, shuffle, drop_last, training, skip):
    whole = dataset.split(test=0.1)[0] if training else dataset
    part = whole.only(whole.rows[:count])
    options = {"by": by, "shuffle": shuffle, "drop_last": drop_last, "world_size": ranks}
    shards = [list(part.batches(size, rank=rank, **options)) for rank in range(ranks)]
    seen = [key for shard in shards for key in keys(shard)]
    assert len(set(seen)) == len(seen)
    assert keys(part.batches(size, skip=skip, **options)) == keys(shards[0][skip:])
    if shuffle or drop_last or training or (by == "sample" and size > 1 and len(part) >= 2 * ranks):
        assert len({len(shard) for shard in shards}) == 1
    if not (shuffle or drop_last or training):
        assert sorted(seen) == sorted(keys([part.to_numpy()]))
    if by == "sample":
        assert len(part) - len(seen) < ranks * (size if drop_last else 1)
        assert {len(batch["y"]) for shard in shards for batch in shard} <= set(
            range(size if drop_last else 1, size + 1)
        )


def test_a_shuffle_is_seeded_and_complete(dataset):
    assert epoch(dataset, 1) == keys(dataset.batches(8, shuffle=True, seed=1)) != epoch(dataset, 0)
    assert sorted(epoch(dataset, 1)) == sorted(keys(dataset.batches()))


@pytest.mark.parametrize(("workers", "persistent"), [(0, False), (2, False), (2, True)])
def test_each_pass_is_the_next_epoch_until_one_is_chosen(dataset, workers, persistent):
    shard = {"rank": 1, "world_size": 2}
    stream = dataset.torch(8, shuffle=True, skip=2, **shard)
    context = "fork" if workers else None
    loader = DataLoader(
        stream, batch_size=None, num_workers=workers, persistent_workers=persistent, multiprocessing_context=context
    )
    assert len(stream) == 3
    assert keys(loader) == epoch(dataset, 0, **shard)[16:]
    assert keys(itertools.islice(loader, 1)) == epoch(dataset, 1, **shard)[:8]
    assert keys(loader) == epoch(dataset, 2, **shard)
    stream.set_epoch(7)
    assert keys(loader) == keys(loader) == epoch(dataset, 7, **shard)


def test_skip_resumes_the_first_epoch_that_is_chosen(dataset):
    stream = dataset.torch(8, shuffle=True, skip=3)
    stream.set_epoch(2)
    assert keys(stream) == keys(pickle.loads(pickle.dumps(stream))) == epoch(dataset, 2)[24:]
    stream.set_epoch(3)
    assert keys(stream) == epoch(dataset, 3)
    ordered = dataset.torch(8, skip=3)
    assert [len(keys(ordered)) for _ in range(2)] == [69 - 24, 69]


def test_single_samples_are_shuffled_anew(dataset):
    loader = DataLoader(dataset.torch(shuffle=True), batch_size=8)
    assert [keys(loader), keys(loader)] == [epoch(dataset, 0), epoch(dataset, 1)]


def test_the_rank_comes_from_torch_distributed(dataset, monkeypatch):
    stream, whole = dataset.torch(8, shuffle=True), dataset.torch(8, shuffle=True, world_size=1)
    for name, value in {"is_initialized": True, "get_rank": 2, "get_world_size": 3}.items():
        monkeypatch.setattr(torch.distributed, name, lambda value=value: value)
    assert (keys(stream), keys(whole)) == (epoch(dataset, 0, rank=2, world_size=3), epoch(dataset, 0))


@pytest.mark.parametrize("stop", [4, 9])
def test_a_loader_resumes_from_its_saved_state(dataset, stop):
    first, second = (dataset.loader(8, shuffle=True) for _ in range(2))
    seen = keys(first) + keys(itertools.islice(first, stop))
    second.load_state_dict(first.state_dict())
    seen += keys(second) + keys(second)
    assert seen == [key for number in range(4 if stop == len(first) else 3) for key in epoch(dataset, number)]


def test_a_loader_takes_a_rank_and_a_place_to_resume(dataset):
    shard = {"rank": 1, "world_size": 3}
    loader = dataset.loader(8, shuffle=True, epoch=4, skip=2, **shard)
    assert [keys(loader), keys(loader)] == [epoch(dataset, 4, skip=2, **shard), epoch(dataset, 5, **shard)]


def test_a_loader_follows_an_epoch_that_is_announced_as_lightning_does(dataset):
    loader = dataset.loader(8, shuffle=True)
    batches = iter(loader)
    loader.sampler.set_epoch(5)
    assert [keys(batches), keys(loader)] == [epoch(dataset, 5), epoch(dataset, 6)]


@pytest.mark.parametrize("wrong", [{"rank": 2, "world_size": 2}, {"seed": -1}, {"skip": 0.5}, {"by": "day"}])
def test_wrong_settings_are_refused(dataset, wrong):
    with pytest.raises(fs.FeaturestoreError):
        dataset.batches(**wrong)
