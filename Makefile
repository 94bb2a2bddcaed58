# Each target installs what it needs into a local environment first: see tools/environment.py.
.PHONY: run test test-quick test-install test-windows test-aarch64 asan tsan fuzz lint bench dist gpu-remote clean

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
	@$(MAKE) -s build/oldest-nvrtc
	$(CTEST) --test-dir build/venv-test
	$(PYTEST) --dist worksteal

# The oldest compilers that we support, at all and for Hopper's own kernels. They stay outside the
# environment, where novatorch would find them.
build/oldest-nvrtc:
	.venv-test/bin/python -m pip install --quiet --disable-pip-version-check --no-deps --target $@ \
		$(foreach wheel,cu11==11.8.89 cu12==12.0.140,"nvidia-cuda-nvrtc-$(wheel); platform_machine == 'x86_64'")

# No PyTorch, and no kernels on the stand-in driver.
test-quick:
	@tools/setup .venv-test quick --build tests
	$(CTEST) --test-dir build/venv-test --exclude-regex cuda
	$(PYTEST) --quick

# The wheel, a git URL and `cmake --install`, each used from outside the checkout; and gpu-remote.
test-install:
	@tools/setup .venv-test quick dist remote --build nothing
	$(IN_TEST_ENV) $(PYTEST) --dist loadfile tests/install

# Under Wine: the C tests, and with the wheel installed, the quick Python tests and a training run.
test-windows:
	@tools/setup .venv-test dist --build nothing
	$(IN_TEST_ENV) JOBS=$(JOBS) tools/cross-check windows
	$(IN_TEST_ENV) JOBS=$(JOBS) PYTHON=python tools/wine-check

# The C tests under qemu.
test-aarch64:
	@tools/setup .venv-test --build nothing
	$(IN_TEST_ENV) JOBS=$(JOBS) tools/cross-check aarch64

# The C tests, then a slice of the parity table on the stand-in driver. Python itself is not built
# with ASan, so its runtime is preloaded; -S keeps the ordinary build of the package out of sight.
asan:
	@tools/setup .venv-test quick reference --build nothing
	$(IN_TEST_ENV) cmake -S . -B build/asan -G Ninja -DNOVATORCH_SANITIZE=address,undefined \
		-DCMAKE_BUILD_TYPE=Debug -DCMAKE_C_FLAGS_DEBUG=-O1 -DNOVATORCH_WERROR=ON \
		-DNOVATORCH_PYTHON=ON -DPython_EXECUTABLE="$(CURDIR)/.venv-test/bin/python"
	$(IN_TEST_ENV) cmake --build build/asan -j $(JOBS) -- --quiet
	$(CTEST) --test-dir build/asan
	rm -rf build/asan/site && mkdir build/asan/site && cp -r python/novatorch build/asan/site
	$(IN_TEST_ENV) cmake --install build/asan --component python --prefix build/asan/site
	ASAN_OPTIONS=detect_leaks=0 NOVATORCH_TEST_DEVICES=cuda NOVATORCH_TEST_VARIANTS="float32 strided" \
		tests/standin/run env \
		LD_PRELOAD="$$($(CC) -print-file-name=libasan.so) $$($(CC) -print-file-name=libstdc++.so.6)" \
		PYTHONPATH="build/asan/site:$$(echo .venv-test/lib/python3*/site-packages)" \
		.venv-test/bin/python -S -m pytest -q tests/python/test_parity.py \
		-k "softmax or layer_norm or gather or gelu or logsumexp or embedding"

# Without OpenMP, whose barriers ThreadSanitizer cannot see. setarch is for kernels that randomise
# addresses more widely than it expects.
tsan:
	@tools/setup .venv-test --build nothing
	$(IN_TEST_ENV) cmake -S . -B build/tsan -G Ninja -DNOVATORCH_SANITIZE=thread \
		-DCMAKE_BUILD_TYPE=Debug -DCMAKE_C_FLAGS_DEBUG=-O0 -DCMAKE_DISABLE_FIND_PACKAGE_OpenMP=ON
	$(IN_TEST_ENV) cmake --build build/tsan -j $(JOBS) --target test_threads -- --quiet
	$(IN_TEST_ENV) $$(setarch -R true 2>/dev/null && echo setarch -R) \
		ctest --output-on-failure --test-dir build/tsan -R test_threads

# make fuzz ARGS="json cache" SECONDS_EACH=60. It needs clang and its sanitizer runtimes.
fuzz:
	@tools/setup .venv-test fuzz --build nothing
	$(IN_TEST_ENV) PYTHON=python tools/fuzz $(ARGS)

lint:
	@tools/setup .venv-lint lint --build nothing
	PATH="$(CURDIR)/.venv-lint/bin:$$PATH" PYTHON=python tools/lint

# make bench ARGS=--quick
bench:
	@tools/setup .venv-test quick reference --build tests
	.venv-test/bin/python examples/benchmark.py $(ARGS)

# The source archive and the wheels, in dist/. Without MinGW it says so, and makes none for Windows.
dist:
	@tools/setup .venv-test dist --build nothing
	$(IN_TEST_ENV) PYTHON=python tools/make-dist
	$(IN_TEST_ENV) JOBS=$(JOBS) PYTHON=python tools/make-windows-wheel || [ $$? = 77 ]

# make gpu-remote HOST=me@box RUN="python examples/gpt_lm.py"; or MODAL=H100 in place of HOST.
# Only what is given on make's command line counts, since some shells set HOST to this machine.
given = $(if $(filter command,$(origin $1)),$(if $(value $1),$2='$(subst ','\'',$(value $1))'))
unexport RUN
gpu-remote:
	@$(if $(call given,HOST)$(call given,MODAL),,$(error give HOST=user@machine, or MODAL=H100))
	@$(if $(call given,MODAL),tools/setup .venv remote --build nothing && .venv/bin/python,$(or $(PYTHON),python3)) \
		tools/gpu_remote.py $(call given,HOST,--host) $(call given,MODAL,--modal) \
		$(call given,RUN,--run) $(call given,FOLDER,--folder) $(call given,MINUTES,--minutes)

clean:
	rm -rf build .venv .venv-test .venv-lint
