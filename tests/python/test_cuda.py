"""novatorch.cuda, accelerator and backends."""

import pytest

import novatorch as nt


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
