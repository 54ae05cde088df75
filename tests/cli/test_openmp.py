"""Tests for CPU quota and contention handling. benchmarks/cpu_contention.py measures the speedup."""

import threading
import time

import pytest
import torch

from hf_msa.cli import openmp


@pytest.mark.parametrize(
    ("files", "expected_cores"),
    [
        ({"cpu.max": "150000 100000\n"}, 2),
        ({"cpu.max": "20000 100000\n"}, 1),
        ({"cpu.max": "max 100000\n"}, None),
        ({"cpu/cpu.cfs_quota_us": "400000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 4),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, None),
        ({}, None),
    ],
)
def test_get_cpu_quota_parses_cgroup_files(files, expected_cores, tmp_path):
    (tmp_path / "cpu").mkdir()
    for name, content in files.items():
        (tmp_path / name).write_text(content)
    assert openmp.get_cpu_quota(tmp_path) == expected_cores


@pytest.fixture
def two_thread_environment(monkeypatch):
    for name in ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OMP_WAIT_POLICY", "GOMP_SPINCOUNT"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(openmp, "get_cpu_quota", lambda: None)
    original_thread_count = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(original_thread_count)


def has_idle_teams():
    return any(thread.name == openmp.IDLE_TEAM_THREAD_NAME for thread in threading.enumerate())


def wait_until(predicate, timeout_seconds=20):
    deadline = time.monotonic() + timeout_seconds
    while not predicate() and time.monotonic() < deadline:
        time.sleep(0.01)
    return time.monotonic() < deadline


@pytest.mark.parametrize(("variable", "expected_threads"), [("OMP_NUM_THREADS", 2), ("UNRELATED", 1)])
def test_omp_num_threads_overrides_cpu_quota(variable, expected_threads, two_thread_environment, monkeypatch):
    monkeypatch.setattr(openmp, "get_cpu_quota", lambda: 1)
    monkeypatch.setenv(variable, "2")
    with openmp.adapt_openmp_to_load():
        assert torch.get_num_threads() == expected_threads


def test_idle_thread_teams_exist_only_during_contention(two_thread_environment, monkeypatch):
    monkeypatch.setattr(openmp, "POLL_INTERVAL_SECONDS", 0.01)
    with openmp.adapt_openmp_to_load():
        for external_load in (10_000, 0, 10_000):
            monkeypatch.setattr(
                openmp, "_get_external_cpu_seconds", lambda _, load=external_load: load * time.monotonic()
            )
            assert wait_until(lambda load=external_load: has_idle_teams() == bool(load))
            assert torch.get_num_threads() == 2
    assert wait_until(lambda: not has_idle_teams())
