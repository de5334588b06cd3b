"""Damaged files, a full disk and too little memory: one clear line, or the run mends itself."""

import errno
import os
from pathlib import Path

import pytest
import torch
from support import PENDULUM, build, contents, interrupted, random_rows, same_weights, weights

import offbench
from offbench import OffbenchError
from offbench.run import checkpoint, state
from offbench.support.devices import enough_memory, find_device
from offbench.support.files import cache_folder

TINY = {"steps": 4, "width": 16, "out": "run"}
DAMAGE = {
    "empty": lambda whole: b"",
    "cut off": lambda whole: whole[: len(whole) * 2 // 3],
    "zeroed": lambda whole: whole[:-1000] + bytes(300) + whole[-700:],
}


def test_zeros_anywhere_in_a_checkpoint_are_refused_or_change_nothing(monkeypatch):
    interrupted(monkeypatch, 2, "bc", random_rows(), **TINY)
    path, (policy, _) = Path("run/checkpoint.pt"), build("bc", random_rows(), width=16)
    whole, refused = path.read_bytes(), 0
    checkpoint.load(path, policy)
    expected = state.capture(policy.agent)
    starts = range(0, len(whole) - 100, 211)
    for start in starts:
        size = min(3000 if start % 2 else 8, len(whole) - start)
        path.write_bytes(whole[:start] + bytes(size) + whole[start + size :])
        try:
            assert checkpoint.load(path, policy).step == 2
        except OffbenchError as error:
            assert "\n" not in str(error) and "Remove that file" in str(error)
            refused += 1
        else:
            assert state.same(state.capture(policy.agent), expected)
    assert refused > len(starts) / 2


def test_removing_a_damaged_checkpoint_is_the_mend(monkeypatch):
    interrupted(monkeypatch, 2, "bc", random_rows(), **TINY)
    Path("run/checkpoint.pt").unlink()
    whole = offbench.train("bc", random_rows(), **TINY | {"out": "whole"})
    assert same_weights(weights(offbench.train("bc", random_rows(), **TINY)), weights(whole))


@pytest.mark.parametrize("damage", [None, *DAMAGE])
def test_a_lost_policy_is_made_again_from_the_final_checkpoint(damage, caplog):
    before = contents(offbench.train("iql", random_rows(), **TINY))
    path = Path("run/policy.safetensors")
    path.write_bytes(DAMAGE[damage](before[path.name])) if damage else path.unlink()
    offbench.train("iql", random_rows(), **TINY)
    assert contents("run") == before and "made again from the checkpoint" in caplog.text


def test_a_run_that_has_ended_needs_its_policy_or_its_checkpoint():
    run = offbench.train("bc", random_rows(), **TINY)
    Path("run/checkpoint.pt").write_bytes(b"")
    assert offbench.train("bc", random_rows(), **TINY) == run
    Path("run/policy.safetensors").unlink()
    with pytest.raises(OffbenchError, match="no whole final checkpoint.*Remove the folder"):
        offbench.train("bc", random_rows(), **TINY)


@pytest.mark.slow
def test_a_damaged_compiled_library_is_built_again(monkeypatch):
    from offbench.run.graph import compiled

    first = offbench.train("bc", random_rows(), compile=True, **TINY)
    (library,) = cache_folder("compiled").glob("*.so")
    whole = library.read_bytes()
    monkeypatch.setattr(compiled, "_compile", lambda *given: given[-1].write_bytes(whole))
    for name, damage in DAMAGE.items():
        library.unlink()  # this process has the old file open
        library.write_bytes(damage(whole))
        run = offbench.train("bc", random_rows(), compile=True, **TINY | {"out": name})
        assert run.record.mode == "compiled" and library.read_bytes() == whole
        assert same_weights(weights(run), weights(first))


@pytest.mark.parametrize("failing", range(6))
def test_a_disk_that_fills_at_any_write_takes_one_line_and_loses_nothing(
    failing, offbench_cli, monkeypatch
):
    command = "train", "bc", "--dataset", PENDULUM, "--env", "none", "--steps", 3, "--out"
    writes = iter(range(failing))

    def fsync(descriptor):
        if next(writes, None) is None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        assert "No space left" in offbench_cli(*command, "run", status=2).err.splitlines()[-1]
    assert not list(Path("run").glob("*.partial"))
    offbench_cli(*command, "run"), offbench_cli(*command, "whole")
    assert same_weights(weights("run"), weights("whole"))


@pytest.mark.parametrize(
    "flags",
    [
        ["--width", 10**7],
        ["--width", 10**30],
        ["--batch-size", 10**14],
        ["--batch-size", 2**62, "--steps", 5],
        ["--batch-size", 10**30, "--steps", 5],
    ],
    ids=str,
)
def test_an_absurd_size_takes_one_line_and_leaves_nothing(flags, offbench_cli):
    printed = offbench_cli("train", "bc", "--dataset", PENDULUM, *flags, status=2).err
    assert printed.startswith("error: This run needs more memory") and printed.count("\n") == 1
    assert not Path("runs").exists()


def test_the_drivers_own_lack_of_memory_is_put_down_to_the_gpu():
    with pytest.raises(OffbenchError, match="than the GPU has"), enough_memory():
        raise RuntimeError("CUDA error: out of memory")


def test_a_gpu_that_is_counted_but_cannot_run_a_kernel_is_refused(monkeypatch):
    def no_kernel(*arguments, **keywords):
        raise RuntimeError("CUDA error: no kernel image is available for execution\nCompile with")

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch, "ones", no_kernel)
    with pytest.raises(OffbenchError, match="for execution. Update the driver.*--device cpu"):
        find_device("cuda")


def test_the_doctor_names_what_is_missing_and_fails_only_if_a_run_does(offbench_cli, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    printed = " ".join(offbench_cli("doctor", "--device", "cpu").out.split())
    assert f"torch {torch.__version__.partition('+')[0]}" in printed
    assert f"OFFBENCH_CACHE {os.environ['OFFBENCH_CACHE']}: " in printed
    assert "no-such-compiler not found" in printed and "cpu eager works" in printed
    assert "cpu compiled not available" in printed and not Path("runs").exists()
    failed = offbench_cli("doctor", "--device", "cuda:99", "--no-compile", status=1).out
    assert "FAILS" in failed and "Cannot use cuda:99" in failed
