import copy
import io
import json
import os
import pickle
import tempfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import headrace as grain
from headrace import ops
from headrace.sources import ImageFolderDataSource
from support import assert_same, block_size, run_script


def write(root, *names):
    """Each file holds its own name."""
    for name in map(os.fsencode, names):
        path = os.path.join(os.fsencode(root), name)
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(path, "wb") as file:
            file.write(name)
    return root


def listed(source):
    return [(os.fsdecode(each["image"]), source.classes[each["label"]]) for each in source]


@pytest.fixture
def pets(tmp_path):
    return write(tmp_path, *(f"{pet}/{n}.jpg" for pet in ("dog", "cat", "eel") for n in range(7)))


def test_elements_are_bytes_and_int64(pets):
    source = ImageFolderDataSource(pets)
    assert (len(source), source.classes) == (21, ["cat", "dog", "eel"])
    assert_same(source[np.int32(8)], {"image": b"dog/1.jpg", "label": np.int64(1)})
    assert source.paths[8] == f"{pets}/dog/1.jpg"
    assert source.__getitems__([20, 0, 20] * 30) == [source[20], source[0], source[20]] * 30
    for index in (-1, 21):
        with pytest.raises(IndexError):
            source[index]


# Around the slash, both cases, and bytes that are not UTF-8 beside characters that sort near them.
_PIECES = [b" ", b"-", b"0", b"A", b"a", b"\n", b"\xe9", b"\x80", *map(str.encode, "é가\ue000😀")]
_names = st.lists(st.sampled_from(_PIECES), min_size=1, max_size=2).map(b"".join)


@given(st.sets(st.lists(_names, min_size=2, max_size=4).map(b"/".join), min_size=1, max_size=20))
def test_the_order_is_torchvisions(stems):
    with tempfile.TemporaryDirectory() as root:
        write(root, *(stem + b".png" for stem in stems))
        expected = [
            (os.path.relpath(os.path.join(folder, name), root), label)
            for label in sorted(os.listdir(root))
            for folder, _, names in sorted(os.walk(os.path.join(root, label)))
            for name in sorted(names)
        ]
        source = ImageFolderDataSource(root)
        assert source.classes == sorted(os.listdir(root))
        assert listed(source) == listed(pickle.loads(pickle.dumps(source))) == expected


def test_a_folder_comes_before_those_in_it_and_by_its_whole_path(tmp_path):
    names = ["c/z.jpg", "c/a/1.jpg", "c/a-b/1.jpg", "c/a/b/1.jpg"]
    assert listed(ImageFolderDataSource(write(tmp_path, *names))) == [(n, "c") for n in names]


def test_litter_is_left_out(tmp_path):
    kept = ["cat/A.JPG", "cat/b.JpEg", "cat/c.webp", "cat/d.jpg/e.png"]
    litter = ["cat/._A.JPG", "cat/.DS_Store", "cat/Thumbs.db", "cat/.cache/x.jpg", "top.jpg"]
    litter += [".ipynb_checkpoints/x.jpg", "__MACOSX/cat/._A.JPG", "cat/@eaDir/A.JPG/small.jpg"]
    write(tmp_path, *kept, *litter)
    assert listed(ImageFolderDataSource(tmp_path)) == [(name, "cat") for name in kept]
    assert listed(ImageFolderDataSource(tmp_path, extensions=".DB")) == [("cat/Thumbs.db", "cat")]


def test_links_are_followed_but_not_in_circles(tmp_path):
    write(tmp_path, "store/1.jpg", "root/a/deep/2.jpg")
    links = {"b": "../store", "a/3.jpg": "../../store/1.jpg", "a/up": "..", "a/deep/up": ".."}
    for link, target in links.items():
        (tmp_path / "root" / link).symlink_to(target)
    assert listed(ImageFolderDataSource(tmp_path / "root")) == [
        ("store/1.jpg", "a"),
        ("root/a/deep/2.jpg", "a"),
        ("store/1.jpg", "b"),
    ]


def test_a_wrong_folder_is_explained(pets):
    with pytest.raises(FileNotFoundError, match="absent"):
        ImageFolderDataSource(pets / "absent")
    with pytest.raises(NotADirectoryError, match=r"0\.jpg"):
        ImageFolderDataSource(pets / "cat/0.jpg")
    with pytest.raises(FileNotFoundError, match="no subfolders"):
        ImageFolderDataSource(pets / "cat")
    with pytest.raises(FileNotFoundError, match=r"ends in \.png"):
        ImageFolderDataSource(pets, extensions=[".png"])
    with pytest.raises(FileNotFoundError, match="is empty"):
        ImageFolderDataSource("")


def test_an_empty_class_is_refused_or_keeps_its_label(pets):
    for name in ("ant", "cow", "yak"):
        (pets / name).mkdir()
    with pytest.raises(FileNotFoundError, match=r"'ant', 'cow', 'yak'.*allow_empty"):
        ImageFolderDataSource(pets)
    source = ImageFolderDataSource(pets, allow_empty=True)
    assert [each["label"] for each in source] == [1] * 7 + [3] * 7 + [4] * 7


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_keeps_its_files_in_any_working_directory(pets, clone, monkeypatch):
    monkeypatch.chdir(pets.parent)
    source = ImageFolderDataSource(pets.name)
    before = listed(source)
    assert repr(ImageFolderDataSource(os.fsencode(pets.name + "/"))) == repr(source)
    write(pets, "ant/0.jpg", "cat/00.jpg")
    assert repr(ImageFolderDataSource(pets.name)) != repr(source)
    monkeypatch.chdir("/")
    with clone(source) as twin:
        assert (repr(twin), twin.paths) == (repr(source), source.paths)
    assert listed(twin) == before


@pytest.mark.parametrize("slots", [0, 1, 3, 64])
def test_the_stream_is_that_of_a_list_and_resumes_anywhere(pets, slots):
    def pipeline(source):
        return grain.MapDataset.source(source).shuffle(seed=1).repeat(2).batch(4)

    source = ImageFolderDataSource(pets)
    expected = list(pipeline(list(source)))
    assert "21 images in 3 classes" in pipeline(source).explain()
    with block_size(slots):
        iterator = iter(pipeline(source))
        for position, batch in enumerate(expected):
            resumed = iter(pipeline(source))
            resumed.set_state(json.loads(json.dumps(iterator.get_state())))
            assert_same(list(resumed), expected[position:])
            assert_same(next(iterator), batch)


def test_workers_and_subclasses_read_the_same_files(pets):
    class Labels(ImageFolderDataSource):
        def __getitem__(self, index):
            return super().__getitem__(index)["label"]

    ds = grain.MapDataset.source(ImageFolderDataSource(pets))
    assert list(ds.distribute(processes=1)) == list(ds)
    assert list(grain.MapDataset.source(Labels(pets))) == [each["label"] for each in ds]


def test_a_file_that_cannot_be_read_is_named(pets, monkeypatch):
    monkeypatch.setenv("HEADRACE_MAX_RECORD_BYTES", "100")
    (pets / "cat/0.jpg").write_bytes(bytes(101))
    (pets / "cat/00.jpg").symlink_to("nowhere")
    os.mkfifo(pets / "cat/000.jpg")
    (pets / "cat/1.jpg").write_bytes(b"")
    iterator = iter(grain.MapDataset.source(ImageFolderDataSource(pets)))
    with pytest.raises(grain.DataError, match=r"cat/0\.jpg.*HEADRACE_MAX_RECORD_BYTES"):
        next(iterator)
    with pytest.raises(FileNotFoundError, match=r"cat/00\.jpg"):
        next(iterator)
    with pytest.raises(grain.DataError, match=r"cat/000\.jpg.*not a regular file"):
        next(iterator)
    assert [next(iterator)["image"] for _ in range(2)] == [b"", b"cat/2.jpg"]


def test_few_descriptors_are_enough(tmp_path):
    write(tmp_path, *(f"{n % 50}/{'deep/' * (n % 40)}{n}.jpg" for n in range(300)))
    code = """
        import resource, sys
        import headrace as grain

        resource.setrlimit(resource.RLIMIT_NOFILE, (24, 24))
        source = grain.sources.ImageFolderDataSource(sys.argv[1])
        print(len({each["image"] for each in grain.MapDataset.source(source)}))
    """
    assert run_script(code, tmp_path, HEADRACE_THREADS="4").stdout == "300\n"


def test_a_decoders_error_names_the_image(tmp_path):
    jpeg = io.BytesIO()
    Image.effect_noise((64, 64), 50).save(jpeg, "JPEG")
    (tmp_path / "cat").mkdir()
    for number in range(6):
        (tmp_path / f"cat/{number}.jpg").write_bytes(jpeg.getvalue())
    bad = tmp_path / os.fsdecode(b"cat/3\xe9.jpg")
    bad.write_bytes(jpeg.getvalue()[:900])
    ds = grain.MapDataset.source(ImageFolderDataSource(tmp_path)).shuffle(seed=0)
    ds = ds.map(ops.DecodeImage("image"))
    with pytest.raises(grain.DataError, match="cat/3") as raised:
        list(ds.batch(4))
    assert (raised.value.path, raised.value.record) == (str(bad), 4)
    assert len(list(ds.skip_errors(max_fraction=0.5))) == 6
