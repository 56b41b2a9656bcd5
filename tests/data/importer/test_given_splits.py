"""AdaTime's .pt files, written here as `torch.save` lays them out, and other files that assign splits."""

import io
import pickle
import sys
import types
import zipfile

import numpy as np
import pytest

from advskm_tf.config import Config
from advskm_tf.data import catalog
from advskm_tf.data.importer.containers import load_arrays
from advskm_tf.data.importer.options import ImportOptions
from advskm_tf.data.importer.pipeline import import_files
from advskm_tf.data.overlap import find_overlapping_windows
from advskm_tf.data.run_data import load_run_data
from advskm_tf.utils.errors import UserError


class Tensor:
    def __init__(self, array, offset=0):
        self.storage = np.concatenate([np.zeros(offset, array.dtype), array.ravel("F")])
        self.view = (offset, array.shape, tuple(np.cumprod([1, *array.shape[:-1]]).tolist()))

    def __reduce__(self):
        return sys.modules["torch._utils"]._rebuild_tensor_v2, (Storage(self.storage), *self.view, False, {})


class Storage:
    def __init__(self, values):
        self.values = values


@pytest.fixture
def save_file(monkeypatch):
    """Return a stand-in for `torch.save`."""
    for module_name, names in (
        ("torch", ["DoubleStorage", "LongStorage"]),
        ("torch._utils", ["_rebuild_tensor_v2"]),
    ):
        monkeypatch.setitem(sys.modules, module_name, module := types.ModuleType(module_name))
        vars(module).update({name: type(name, (), {"__module__": module_name}) for name in names})

    def write_file(content, path, is_legacy=False, protocol=2):
        storages, stream = {}, io.BytesIO()

        class Pickler(pickle.Pickler):
            def persistent_id(self, value):
                if not isinstance(value, Storage):
                    return None
                storages[key := str(len(storages))] = value.values
                name = "DoubleStorage" if value.values.dtype.kind == "f" else "LongStorage"
                return "storage", getattr(sys.modules["torch"], name), key, "cpu", value.values.size

        Pickler(stream, protocol).dump(content)
        path.parent.mkdir(exist_ok=True)
        if is_legacy:
            parts = [pickle.dumps(value, 2) for value in (0x1950A86A20F9469CFC6C, 1001, {})]
            parts += [stream.getvalue(), pickle.dumps(list(storages), 2)]
            parts += [values.size.to_bytes(8, "little") + values.tobytes() for values in storages.values()]
            path.write_bytes(b"".join(parts))
        else:
            with zipfile.ZipFile(path, "w") as archive:
                archive.writestr("archive/data.pkl", stream.getvalue())
                for key, values in storages.items():
                    archive.writestr(f"archive/data/{key}", values.tobytes())
        return path

    return write_file


def create_windows(count, seed):
    return np.random.default_rng(seed).normal(size=(count, 2, 12)), np.arange(count) % 3


def sort_rows(x):
    return sorted(np.float32(x).reshape(len(x), -1).tolist())


@pytest.mark.parametrize(
    ("convert", "options"),
    [
        (Tensor, {}),
        (lambda array: Tensor(array, offset=5), {"is_legacy": True}),
        (np.asfortranarray, {}),
        (lambda array: array.astype(array.dtype.newbyteorder(">")), {"is_legacy": True}),
        (np.asarray, {"protocol": 5}),
        (lambda array: list(array) if array.ndim == 1 else array, {"protocol": 4}),
    ],
)
def test_each_way_of_saving_gives_the_same_arrays(save_file, tmp_path, convert, options):
    x, y = create_windows(4, 0)
    path = save_file({"samples": convert(x), "labels": convert(y)}, tmp_path / "a.pt", **options)
    np.testing.assert_equal(load_arrays(path, "utf-8"), {"x": x, "y": y})


@pytest.mark.parametrize("axes", [(0, 1, 2), (0, 2, 1)])
def test_a_directory_keeps_its_domains_and_splits(save_file, tmp_path, axes):
    names = [("train", "1"), ("test", "1"), ("train", "10"), ("val", "10"), ("test", "10")]
    parts = {name: create_windows(30 + seed, seed) for seed, name in enumerate(names)}
    for (split, domain), (x, y) in parts.items():
        save_file(
            {"samples": Tensor(x.transpose(axes)), "labels": Tensor(y)}, tmp_path / f"in/{split}_{domain}.pt"
        )
    (tmp_path / "in/model.pt").write_text("not data")
    info = import_files([tmp_path / "in"], "har", ImportOptions(), tmp_path).dataset_info
    assert (info.domains, info.window_length, info.class_names) == (("1", "10"), 12, ("0", "1", "2"))
    config = Config.create(method="none", dataset="har", sources="10", target="1", datadir=str(tmp_path))
    data, splits = load_run_data(config, test=True), catalog.load_domain(info, "10", tmp_path)
    actual = [data.training.target, data.held_out.target, *splits.values()]
    for windows, (x, y) in zip(actual, parts.values(), strict=True):
        expected = np.column_stack([x.transpose(0, 2, 1).reshape(len(x), -1), y])
        assert sort_rows(np.column_stack([windows.x.reshape(len(x), -1), windows.y])) == sort_rows(expected)


def test_valid_shares_no_sample_with_train_and_ignores_the_targets_labels(tmp_path):
    rng = np.random.default_rng(0)
    x = np.lib.stride_tricks.sliding_window_view(rng.normal(size=(3216, 2)), 32, 0)[::16].transpose(0, 2, 1)
    is_training, targets = rng.random(len(x)) < 0.6, []
    for seed in range(2):
        np.savez(
            tmp_path / "a.npz", x=x, y=np.random.default_rng(seed).integers(3, size=len(x)), train=is_training
        )
        plan = import_files([tmp_path / "a.npz"], "a", ImportOptions(), tmp_path)
        assert any("test windows share samples" in note for note in plan.window_index.diagnostics.notes)
        for is_target in (False, True):
            train, valid, test = catalog.load_domain(
                plan.dataset_info, "a", tmp_path, is_target=is_target
            ).values()
            assert sort_rows(test.x) == sort_rows(x[~is_training])
            assert sort_rows(np.concatenate([train.x, valid.x])) == sort_rows(x[is_training])
            assert len(valid) and not find_overlapping_windows(valid.x, train.x).any()
        targets.append(valid.x)
    np.testing.assert_equal(*targets)


@pytest.mark.parametrize("is_legacy", [False, True])
def test_a_pickles_code_never_runs(save_file, tmp_path, is_legacy):
    class Command:
        def __reduce__(self):
            return open, (str(tmp_path / "created"), "w")

    with pytest.raises(UserError, match=r"holds the Python object '_?io\.open'"):
        load_arrays(save_file({"samples": Command()}, tmp_path / "a.pt", is_legacy), "utf-8")
    assert not (tmp_path / "created").exists()


@pytest.mark.parametrize("is_legacy", [False, True])
def test_a_damaged_file_is_reported(save_file, tmp_path, is_legacy):
    tensor = Tensor(create_windows(4, 0)[0])
    content = save_file({"samples": tensor}, path := tmp_path / "a.pt", is_legacy).read_bytes()
    for length in range(0, len(content), 37):
        path.write_bytes(content[:length])
        with pytest.raises(UserError, match=r"not a valid \.pt file"):
            load_arrays(path, "utf-8")
    tensor.view = (1, *tensor.view[1:])
    with pytest.raises(UserError, match=r"not a valid \.pt file"):
        load_arrays(save_file({"samples": tensor}, path, is_legacy), "utf-8")


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["a/train_1.pt", "b/train_1.pt"], "both the train split of domain 1"),
        (["a/train_1.pt", "a/test_2.pt"], "domain 2 has held-out windows but no training window"),
    ],
)
def test_ambiguous_or_incomplete_directories_are_rejected(save_file, tmp_path, names, message):
    for seed, name in enumerate(names):
        save_file(dict(zip(("samples", "labels"), create_windows(9, seed), strict=True)), tmp_path / name)
    with pytest.raises(UserError, match=message):
        import_files([tmp_path], "har", ImportOptions(), tmp_path / ".out")
