from types import SimpleNamespace

from nerfcli.data import dataset
from nerfcli.data.dataset import container_headroom, default_budget


def machine(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")
    return root


def test_a_limit_on_a_parent_group_counts_and_the_file_cache_is_free(tmp_path):
    files = {
        "proc/self/cgroup": "0::/jobs/7",
        "sys/fs/cgroup/jobs/7/memory.max": "max",
        "sys/fs/cgroup/jobs/memory.max": 1000,
        "sys/fs/cgroup/jobs/memory.current": 900,
        "sys/fs/cgroup/jobs/memory.stat": "anon 400\nactive_file 200\ninactive_file 300",
    }
    assert container_headroom(machine(tmp_path, files)) == [600]


def test_an_older_container_whose_own_group_is_mounted_as_the_root_counts(tmp_path):
    files = {
        "proc/self/cgroup": "5:cpu,cpuacct:/docker/abc\n4:memory:/docker/abc",
        "sys/fs/cgroup/memory/memory.limit_in_bytes": 1000,
        "sys/fs/cgroup/memory/memory.usage_in_bytes": 300,
        "sys/fs/cgroup/memory/memory.stat": "inactive_file 1\ntotal_inactive_file 50",
    }
    assert container_headroom(machine(tmp_path, files)) == [750]


def test_a_system_without_control_groups_has_no_limit(tmp_path):
    assert container_headroom(tmp_path) == []


def test_the_budget_is_half_of_the_tightest_limit_shared_between_ranks(monkeypatch):
    monkeypatch.setattr(dataset.psutil, "virtual_memory", lambda: SimpleNamespace(available=8000))
    monkeypatch.setattr(dataset, "container_headroom", lambda: [10**12, 4000])
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    assert default_budget() == 1000
