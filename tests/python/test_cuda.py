"""novatorch.cuda, accelerator and backends."""

import sys
from types import SimpleNamespace

import pytest

import novatorch as nt
from novatorch.cli import _families


def test_seeds_and_flags_work_with_or_without_a_gpu():
    nt.cuda.manual_seed(1)
    nt.cuda.manual_seed_all(1)
    nt.cuda.empty_cache()
    assert nt.accelerator.is_available() == nt.cuda.is_available() == (nt.cuda.device_count() > 0)
    assert (nt.accelerator.current_accelerator() == nt.device("cuda")) == nt.cuda.is_available()
    assert not (nt.backends.mps.is_available() or nt.mps.is_available() or nt.xpu.is_available())
    assert nt.get_device_module("cpu").is_available()
    for owner, name in (
        (nt.backends.cuda.matmul, "allow_tf32"),
        *((nt.backends.cudnn, name) for name in ("allow_tf32", "benchmark", "deterministic")),
    ):
        before = getattr(owner, name)
        setattr(owner, name, not before)
        assert getattr(owner, name) is not before
        setattr(owner, name, before)


def test_settings_are_the_flags_under_other_names():
    nt.set_float32_matmul_precision("high")
    nt.use_deterministic_algorithms(True)
    assert nt.backends.cuda.matmul.allow_tf32 and nt.backends.cudnn.deterministic
    nt.backends.cuda.matmul.allow_tf32 = nt.backends.cudnn.deterministic = False
    assert nt.get_float32_matmul_precision() == "highest"
    assert not nt.are_deterministic_algorithms_enabled()


def test_a_gpu_describes_itself(gpu):
    properties = nt.cuda.get_device_properties(gpu)
    free, total = nt.cuda.mem_get_info()
    assert nt.cuda.get_device_name(0) == properties.name != ""
    assert nt.cuda.is_bf16_supported() == (nt.cuda.get_device_capability() >= (8, 0))
    assert 0 < free <= total == properties.total_memory
    assert nt.ones(1).cuda().device == nt.device(gpu, nt.cuda.current_device())


def test_the_current_gpu_can_be_chosen(gpu):
    last = nt.cuda.device_count() - 1
    nt.accelerator.set_device_index(last)
    with nt.cuda.device(0):
        assert nt.cuda.current_device() == 0
    assert nt.empty(1, device=gpu).get_device() == last
    nt.cuda.set_device("cuda:0")
    with pytest.raises(RuntimeError):
        nt.cuda.set_device(last + 1)


def test_memory_statistics_follow_tensors(gpu):
    nt.cuda.reset_peak_memory_stats()
    before = nt.cuda.memory_allocated()
    x = nt.empty(2**20, device=gpu)
    assert nt.cuda.memory_reserved() >= nt.cuda.memory_allocated() == before + x.nbytes
    del x
    assert nt.cuda.max_memory_reserved() >= nt.cuda.max_memory_allocated()
    assert nt.cuda.max_memory_allocated() - 2**22 == nt.cuda.memory_allocated() == before


def test_mixing_devices_is_an_error_but_numbers_go_anywhere(gpu):
    x = nt.ones(2, device=gpu)
    assert (x * nt.tensor(2.0)).tolist() == [2, 2]
    with pytest.raises(RuntimeError, match="cpu"):
        x + nt.ones(2)
    with pytest.raises(TypeError, match="cpu"):
        x.numpy()


def test_the_memory_fraction_and_other_queries(gpu):
    nt.cuda.init()
    nt.cuda.reset_accumulated_memory_stats()
    address = nt.cuda.caching_allocator_alloc(2**20)
    held = nt.cuda.memory_stats_as_nested_dict()["active_bytes"]["all"]["current"]
    nt.cuda.caching_allocator_delete(address)
    assert held - nt.cuda.memory_allocated() == 2**20
    nt.cuda.empty_cache()
    fraction = (nt.cuda.memory_reserved() + 2**22) / nt.cuda.mem_get_info()[1]
    nt.cuda.set_per_process_memory_fraction(fraction)
    try:
        assert nt.cuda.get_per_process_memory_fraction() == fraction
        with pytest.raises(nt.cuda.OutOfMemoryError, match="fraction"):
            nt.empty(nt.cuda.memory_reserved() + 2**23, dtype=nt.uint8, device=gpu)
    finally:
        nt.cuda.set_per_process_memory_fraction(1.0)
    assert nt.cuda.memory_stats()["num_ooms"] == 1
    assert nt.cuda.get_recommended_arch() in nt.cuda.get_arch_list()
    assert f"code={nt.cuda.get_recommended_arch()}" in nt.cuda.get_gencode_flags()
    with nt.cuda.device_of(nt.ones(1, device=nt.cuda.device_count() - 1)):
        assert nt.cuda.current_device() == nt.cuda.device_count() - 1
    before = nt.cuda.initial_seed()
    nt.cuda.seed_all()
    assert nt.cuda.initial_seed() != before


def test_sensors_are_read_from_the_card_that_is_visible(monkeypatch):
    readings = {
        "HandleByIndex": lambda index: index,
        "UtilizationRates": lambda card: SimpleNamespace(gpu=card, memory=9),
        "MemoryInfo": lambda card: SimpleNamespace(used=card * 100),
        "PowerUsage": lambda card: card * 1000,
        "Temperature": lambda card, sensor: card + sensor,
        "ClockInfo": lambda card, clock: card + clock,
        "ComputeRunningProcesses": lambda card: [SimpleNamespace(pid=card, usedGpuMemory=2**21)],
    }
    library = SimpleNamespace(nvmlInit=lambda: None, NVML_TEMPERATURE_GPU=0, NVML_CLOCK_SM=1)
    vars(library).update({f"nvmlDeviceGet{name}": read for name, read in readings.items()})
    monkeypatch.setitem(sys.modules, "pynvml", library)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,5")
    names = "utilization memory_usage device_memory_used power_draw temperature clock_rate"
    assert [getattr(nt.cuda, name)(1) for name in names.split()] == [5, 9, 500, 5000, 5, 6]
    assert nt.cuda.list_gpu_processes(0).split()[:5] == ["GPU:0", "process", "3", "uses", "2.000"]


def test_the_kernel_families_of_doctor_agree_with_the_cpu(gpu):
    for family in _families.families(nt.float16):
        assert _families.error_of(family, gpu) <= _families.TOLERANCES[family.dtype], family.name
