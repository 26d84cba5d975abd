import gzip
import io
import random
import tarfile
from contextlib import suppress

import pytest

from ex_jit.cache import archive, entry
from ex_jit.cache.entry import Entry
from ex_jit.errors import ExJitError
from tests.cache.support import SAMPLES, toy_entry, toy_program

ENTRIES = [toy_entry("a"), toy_entry("b")]


@pytest.fixture
def bundle(tmp_path):
    path = tmp_path / "bundle.tar"
    archive.write(str(path), 2, ENTRIES)
    return path


def contents(path):
    return [item.data if isinstance(item, Entry) else item for item in archive.read(str(path))]


def header(name, size, kind=tarfile.REGTYPE, form=tarfile.GNU_FORMAT):
    member = tarfile.TarInfo(name)
    member.size, member.type = size, kind
    return member.tobuf(form)


def test_a_bundle_of_version_1_still_opens():
    [item] = archive.read(str(SAMPLES / "bundle.tar.gz"))
    assert item.program == toy_program(b"toy 1.0: a")


def test_a_bundle_that_was_unpacked_and_packed_again_opens(bundle, tmp_path):
    with tarfile.open(bundle) as tar:
        tar.extractall(tmp_path / "unpacked", filter="data")
    with tarfile.open(bundle, "w:gz") as tar:
        tar.add(tmp_path / "unpacked", ".")
    assert sorted(contents(bundle)) == sorted(item.data for item in ENTRIES)


def test_a_cut_anywhere_before_the_last_entry_ends_is_noticed(bundle):
    whole = bundle.read_bytes()
    for length in range(0, len(whole.rstrip(b"\0")), 64):
        bundle.write_bytes(whole[:length])
        with pytest.raises(ExJitError, match=r"cut short|damaged"):
            contents(bundle)


@pytest.mark.parametrize("form", [tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
@pytest.mark.parametrize("size", [entry.MAX_SIZE + 1, 1 << 50])
def test_a_member_past_the_limit_is_refused_by_its_header_alone(bundle, size, form):
    bundle.write_bytes(header("huge", size, form=form))
    with pytest.raises(ExJitError, match="the limit is 256 MiB"):
        contents(bundle)


def test_a_huge_extended_header_is_not_read(bundle):
    bundle.write_bytes(gzip.compress(header("x", 1 << 32, tarfile.GNUTYPE_LONGNAME) + bytes(4 << 20)))
    with pytest.raises(ExJitError, match="header of more than 1 MiB"):
        contents(bundle)


def test_endless_rubbish_is_given_up(bundle):
    bundle.write_bytes(header("rubbish", 0) * 2000)
    with pytest.raises(ExJitError, match="too much that is not entries"):
        contents(bundle)


@pytest.mark.parametrize(
    ("manifest", "message"),
    [
        (b'{"version": 2}', "format version 2"),
        (b"[", "damaged ex-jit-bundle.json"),
        (None, "has no ex-jit-bundle"),
    ],
)
def test_the_manifest_is_checked(bundle, manifest, message):
    with tarfile.open(bundle, "w") as tar:
        if manifest:
            member = tarfile.TarInfo(archive.MANIFEST)
            member.size = len(manifest)
            tar.addfile(member, io.BytesIO(manifest))
    with pytest.raises(ExJitError, match=message):
        contents(bundle)


def with_right_header_checksums(data, offsets):
    for offset in offsets:
        data[offset + 148 : offset + 156] = b" " * 8
        data[offset + 148 : offset + 156] = b"%06o\0 " % sum(data[offset : offset + 512])
    return data


def test_a_fuzzed_bundle_gives_only_its_own_entries_or_a_clear_error(bundle):
    generator, whole = random.Random(1), bundle.read_bytes()
    with tarfile.open(bundle) as tar:
        offsets = [member.offset for member in tar]
    served = set()
    for number in range(1500):
        data = bytearray(gzip.compress(whole) if number % 3 == 0 else whole)
        for _ in range(generator.randint(1, 3)):
            if number % 3 == 0:
                data[generator.randrange(len(data))] = generator.randrange(256)
            else:
                field = generator.choice([124, 130, 156, 482, generator.randrange(1024)])
                data[generator.choice(offsets) + field] = generator.choice(b"\x00\x80\xff-0127LKSxg")
        bundle.write_bytes(data if number % 3 == 0 else with_right_header_checksums(data, offsets))
        with suppress(ExJitError):
            served.update(item for item in contents(bundle) if isinstance(item, bytes))
    assert served == {item.data for item in ENTRIES}


def test_a_failed_write_leaves_the_old_bundle(bundle):
    def failing():
        yield ENTRIES[0]
        raise KeyboardInterrupt

    before = bundle.read_bytes()
    with pytest.raises(KeyboardInterrupt):
        archive.write(str(bundle), 2, failing())
    assert [path.read_bytes() for path in bundle.parent.iterdir()] == [before]
