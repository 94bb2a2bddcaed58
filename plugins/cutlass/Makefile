# Builds the CUTLASS plug-in for Hopper: make -C plugins/cutlass CUTLASS=/path/to/cutlass -j8
# Each kind of matmul takes about a minute. KINDS picks some; cuda/matmul/cutlass_call.h names them.
NVCC ?= nvcc
BUILD ?= ../../build/cutlass
KINDS ?= $(foreach dtype,bfloat16 float16,$(addprefix $(dtype)_,kk km mk mm))

ifeq ($(wildcard $(CUTLASS)/include/cutlass/cutlass.h),)
$(error pass CUTLASS=FOLDER, a copy of CUTLASS 4 that holds include/cutlass/cutlass.h)
endif

FLAGS = -std=c++17 -O3 -DNDEBUG --expt-relaxed-constexpr -Xcompiler -fPIC \
        -gencode arch=compute_90a,code=sm_90a -I$(CUTLASS)/include -I../../src

$(BUILD)/libnovatorch_cutlass.so: $(KINDS:%=$(BUILD)/%.o)
	$(NVCC) -shared $^ -o $@
	@echo "export NOVATORCH_CUTLASS=$(abspath $@)"

$(BUILD)/%.o: matmul.cu ../../src/cuda/matmul/cutlass_call.h
	@mkdir -p $(BUILD)
	$(NVCC) $(FLAGS) -DENTRY=nt_cutlass_$* -DELEMENT=$(firstword $(subst _, ,$*)) \
	    -DA_ORDER=$(if $(findstring _k,$*),k,m) -DB_ORDER=$(if $(filter %k,$*),k,m) -c $< -o $@
