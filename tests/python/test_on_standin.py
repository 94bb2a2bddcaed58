"""Runs tests that need a GPU on the stand-in driver, for machines without one."""

import zlib

from standin import ROOT, output_of
from test_parity import CASES

TESTS = ROOT / "tests/python"
# The host compiles each kernel, which is too slow for the whole table.
ONE_IN = 16


def run_tests(*names):
    output = output_of(
        *("-m", "pytest", "-q", "-p", "no:cacheprovider", *names),
        NOVATORCH_TEST_DEVICES="cuda",
        NOVATORCH_TEST_VARIANTS="float32 strided",
    )
    assert "skipped" not in output.splitlines()[-1]


def test_formulas_and_custom_kernels(torch):
    run_tests(TESTS / "test_expressions.py", TESTS / "test_custom_kernels.py")


def test_the_profiler_and_the_log():
    run_tests(TESTS / "test_profiler.py", TESTS / "test_run_log.py", "-k", "cuda")


def test_data_parallel_on_two_gpus():
    run_tests(TESTS / "test_data_parallel.py")


def test_streams():
    run_tests(TESTS / "test_streams.py")


def test_graphs_that_are_captured_by_hand():
    run_tests(
        TESTS / "test_cuda_graphs.py",
        f"{TESTS}/test_cuda.py::test_the_memory_fraction_and_other_queries",
    )


def test_a_layer_in_float8():
    run_tests(TESTS / "test_float8_training.py", "-k", "all_three")


def test_decoding():
    cases = "(likeliest and split and not groups) or tiles-bfloat16 or float16-int4 or rule3"
    run_tests(TESTS / "test_decoding.py", "-k", f"cuda and ({cases})")


def test_the_fusions_of_compiled_calls():
    cases = "block_is_fused or replayed or 37 or cheap_result or 65-dtype0 or halves or channels-64"
    cases += " or all-67 or batch-silu or layer-gelu or 5-70 or last-is_modulated or first-has_an"
    run_tests(*sorted(TESTS.glob("test_compile*.py")), "-k", cases)


def test_sorting_counting_and_recurrences(torch):
    cases = "(several_tiles and float32) or (not_zero and shape3) or carries or False-LSTM"
    run_tests(TESTS / "test_ordering.py", TESTS / "test_recurrent.py", "-k", cases)


def test_a_factorisation_on_the_host_is_announced_once():
    program = """if True:
        import warnings, novatorch
        a = (novatorch.eye(300) * 2).cuda()
        with warnings.catch_warnings(record=True) as seen:
            warnings.simplefilter("always")
            for _ in range(2):
                factors = novatorch.linalg.lu_factor(a).LU
        print(factors.device, factors.cpu().sum().item(), *(w.message for w in seen))
    """
    output = output_of("-c", program)
    assert output.startswith("cuda:0 600.0")
    assert output.count("cuSOLVER") == 1


def test_mishaps():
    run_tests(TESTS / "test_mishaps.py", "-k", "on_a_gpu")


def test_a_slice_of_the_parity_table(torch):
    names = [name for name in CASES if zlib.crc32(name.encode()) % ONE_IN == 0]
    run_tests(*(f"{TESTS}/test_parity.py::test_parity[cuda-{name}]" for name in names))
