# Each target installs what it needs into a local environment first: see tools/environment.py.
.PHONY: run test test-quick asan lint bench clean

JOBS ?= $(shell getconf _NPROCESSORS_ONLN)
IN_TEST_ENV = PATH="$(CURDIR)/.venv-test/bin:$$PATH"
CTEST = $(IN_TEST_ENV) ctest --output-on-failure -j $(JOBS)
PYTEST = .venv-test/bin/python -m pytest -q -n $(JOBS)

# make run ARGS="book.txt --steps 500"
run:
	@tools/setup .venv
	@.venv/bin/novatorch train $(ARGS)

test:
	@tools/setup .venv-test quick reference --build tests
	$(CTEST) --test-dir build/venv-test
	$(PYTEST)

# No PyTorch, and no kernels on the stand-in driver.
test-quick:
	@tools/setup .venv-test quick --build tests
	$(CTEST) --test-dir build/venv-test --exclude-regex cuda
	$(PYTEST) --quick

asan:
	@tools/setup .venv-test --build nothing
	$(IN_TEST_ENV) cmake -S . -B build/asan -G Ninja -DNOVATORCH_SANITIZE=address,undefined \
		-DCMAKE_BUILD_TYPE=Debug -DCMAKE_C_FLAGS_DEBUG=-O1 -DNOVATORCH_WERROR=ON
	$(IN_TEST_ENV) cmake --build build/asan -j $(JOBS) -- --quiet
	$(CTEST) --test-dir build/asan

lint:
	@tools/setup .venv-test lint --build nothing
	$(IN_TEST_ENV) PYTHON=python tools/lint

# make bench ARGS=--quick
bench:
	@tools/setup .venv-test quick reference --build tests
	.venv-test/bin/python examples/benchmark.py $(ARGS)

clean:
	rm -rf build .venv .venv-test
