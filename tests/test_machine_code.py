"""Inner loops are compiled once, and the cached machine code is never trusted blindly."""

import pytest

from npumake.machine_code import MachineCode


@pytest.fixture
def division(tmp_path, monkeypatch):
    """Makes a function as a new process would, and counts how often it was compiled."""
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    (source := tmp_path / "source.py").write_text("first")

    def define():
        make.compiled += 1
        return lambda a, b: a // b

    def make():
        return MachineCode("division", 2, [source], define)

    make.compiled, make.source = 0, source
    return make


def test_it_is_compiled_again_only_if_its_source_changes_or_its_file_is_damaged(division, tmp_path):
    assert [division()(84, 2), division()(9, 3), division.compiled] == [42, 3, 1]
    (file,) = tmp_path.rglob("*.o")
    file.write_bytes(file.read_bytes()[:-8] + bytes(range(1, 9)))
    assert [division()(84, 2), division()(9, 3), division.compiled] == [42, 3, 2]
    division.source.write_text("second")
    assert [division()(84, 2), division.compiled] == [42, 3]


def test_it_runs_where_nothing_can_be_cached_and_reports_a_failure(division, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(division.source / "no folder"))
    divide = division()
    assert divide(84, 2) == 42
    with pytest.raises(ArithmeticError, match="division failed"):
        divide(1, 0)
