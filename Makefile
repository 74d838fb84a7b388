# Every target installs what it needs into .venv.

PYTHON ?= python3

# The torch that is tested is taken where it has a build. A TORCH that the user gives must be there.
ifndef TORCH
TORCH := torch==2.13.0
OR_ANY_TORCH := || echo "There is no $(TORCH) for this platform and Python, so pip will choose another."
endif
BIN := .venv/bin

# A compile error must stop the build, not leave the slow reference back end in its place.
export NERFCLI_REQUIRE_NATIVE ?= 1

# The build tools stay in .venv, so that a second build compiles only what has changed.
BUILD_TOOLS := "scikit-build-core>=1.2" "nanobind>=3.1" cmake ninja
INSTALL := -m pip install --quiet --no-build-isolation
BUILD_INPUTS := pyproject.toml CMakeLists.txt $(shell find csrc configs)

.PHONY: demo test lint format sanitize wheel setup
.NOTPARALLEL:

# Where pycolmap has no wheel, the demo starts from a capture in place of a video.
WALK = $(shell $(BIN)/python -c "import pycolmap" 2>/dev/null && echo walk.mp4 || echo walk)
demo: .venv/installed
	rm -rf demo/walk.mp4 demo/walk demo/runs
	$(BIN)/python -m nerfcli.data.synthetic demo demo/$(WALK) --size 400
	cd demo && ../$(BIN)/nerfcli export page $(WALK) --out scene.html
	$(BIN)/nerfcli eval demo/runs/walk --out demo/renders
	$(BIN)/nerfcli export mesh demo/runs/walk --out demo/mesh.ply --subject --upright
	$(BIN)/nerfcli export video demo/runs/walk --out demo/orbit.mp4 --frames 60
	@echo
	@echo "Pictures: demo/renders/    Video: demo/orbit.mp4    Mesh: demo/mesh.ply"
	@echo "Open demo/scene.html in a browser, or send it to someone."
	@echo "To look around: $(BIN)/nerfcli view demo/runs/walk"

# Two files are tested at once. Their idle threads sleep, or they would spin on the cores that the other needs.
test: setup
	OMP_WAIT_POLICY=passive $(BIN)/python -m pytest --numprocesses 2 --dist loadfile $(TESTS)

lint: setup
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

format: setup
	$(BIN)/ruff format

# The instrumented kernels get an environment of their own, which borrows every other package from .venv.
# Python is not instrumented, so the runtimes are preloaded, and what it never frees is not reported.
# NVRTC's folder is named, since AddressSanitizer's dlopen ignores a library's own search path.
SANITIZED := build/sanitize/venv/bin/python
SITE_PACKAGES := -c "import sysconfig; print(sysconfig.get_path('purelib'))"
sanitize: setup
	$(BIN)/python -m venv --without-pip build/sanitize/venv
	$(BIN)/python $(SITE_PACKAGES) > "$$($(SANITIZED) $(SITE_PACKAGES))/borrowed.pth"
	$(SANITIZED) $(INSTALL) --no-deps --ignore-installed --editable . \
		--config-settings build-dir=build/sanitize/cmake --config-settings cmake.define.NERFCLI_SANITIZE=ON
	LD_PRELOAD="$$($(CXX) -print-file-name=libasan.so) $$($(CXX) -print-file-name=libubsan.so)" \
		LD_LIBRARY_PATH="$$(dirname "$$(find "$(CURDIR)/.venv" -name 'libnvrtc.so*' -print -quit)")" \
		ASAN_OPTIONS=detect_leaks=0 $(SANITIZED) -m pytest --capture=sys $(or $(TESTS),tests/ops)

# Builds dist/*.whl, and tries it in a new environment outside the checkout.
wheel: .venv/installed
	rm -f dist/nerfcli-*.whl
	$(BIN)/python -m pip wheel --quiet --no-build-isolation --no-deps --wheel-dir dist .
	clean=$$(mktemp -d) && trap 'rm -rf "$$clean"' EXIT && \
		$(BIN)/python -m venv "$$clean" && \
		torch=$$($(BIN)/python -c "from importlib.metadata import version; print(version('torch').split('+')[0])") && \
		"$$clean/bin/python" -m pip install --quiet --no-compile "torch==$$torch" dist/nerfcli-*.whl && \
		"$$clean/bin/python" scripts/check_wheel.py

setup: .venv/installed-dev

.venv/tools:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || { \
		echo "nerfcli needs Python 3.11 or later, but $(PYTHON) gives: $$($(PYTHON) --version 2>&1)" >&2; \
		echo "Install a newer one, and name it, as in: make PYTHON=python3.12 $(MAKECMDGOALS)" >&2; exit 1; }
	$(PYTHON) -m venv .venv
	@echo "Installing torch and the build tools, which takes a few minutes the first time."
	$(BIN)/python -m pip install --quiet $(BUILD_TOOLS)
	$(BIN)/python -m pip install --quiet "$(TORCH)" $(OR_ANY_TORCH)
	touch $@

.venv/installed: .venv/tools $(BUILD_INPUTS)
	$(BIN)/python $(INSTALL) --editable .
	touch $@

.venv/installed-dev: .venv/tools $(BUILD_INPUTS)
	$(BIN)/python $(INSTALL) --editable ".[dev]"
	touch .venv/installed $@
