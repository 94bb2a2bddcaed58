// One CUTLASS kernel for Hopper behind the interface of cuda/matmul/cutlass_call.h. The Makefile
// compiles this file once for each kind of matmul, with ENTRY, ELEMENT, A_ORDER and B_ORDER.
#include <cutlass/cutlass.h>
#include <cutlass/epilogue/collective/collective_builder.hpp>
#include <cutlass/gemm/collective/collective_builder.hpp>
#include <cutlass/gemm/device/gemm_universal_adapter.h>
#include <cutlass/gemm/kernel/gemm_universal.hpp>

#include "cuda/matmul/cutlass_call.h"

namespace {

using float16 = cutlass::half_t;
using bfloat16 = cutlass::bfloat16_t;
using Element = ELEMENT;
using cutlass::arch::OpClassTensorOp;
using cutlass::arch::Sm90;
using cutlass::layout::ColumnMajor;
using cutlass::layout::RowMajor;

enum class order { k, m };
constexpr bool A_K_MAJOR = order::A_ORDER == order::k, B_K_MAJOR = order::B_ORDER == order::k;
constexpr int RUN = 16 / sizeof(Element);

using Tile = cute::Shape<cute::_128, cute::_256, cute::_64>;
using Cluster = cute::Shape<cute::_2, cute::_1, cute::_1>;
using AddBias = cutlass::epilogue::fusion::LinCombPerColBias<Element, float, Element, void, float>;

using Epilogue = cutlass::epilogue::collective::CollectiveBuilder<
    Sm90, OpClassTensorOp, Tile, Cluster, cutlass::epilogue::collective::EpilogueTileAuto, float,
    float, void, RowMajor, RUN, Element, RowMajor, RUN,
    cutlass::epilogue::TmaWarpSpecializedCooperative, AddBias>::CollectiveOp;

using MainLoop = cutlass::gemm::collective::CollectiveBuilder<
    Sm90, OpClassTensorOp, Element, std::conditional_t<A_K_MAJOR, RowMajor, ColumnMajor>, RUN,
    Element, std::conditional_t<B_K_MAJOR, ColumnMajor, RowMajor>, RUN, float, Tile, Cluster,
    cutlass::gemm::collective::StageCountAutoCarveout<sizeof(Epilogue::SharedStorage)>,
    cutlass::gemm::KernelTmaWarpSpecializedCooperative>::CollectiveOp;

using Kernel =
    cutlass::gemm::kernel::GemmUniversal<cute::Shape<int, int, int, int>, MainLoop, Epilogue>;
using Gemm = cutlass::gemm::device::GemmUniversalAdapter<Kernel>;

// CUTLASS sees each operand as (extent, k, batch), as we do.
template <bool K_MAJOR> auto strides_of(const nt_matmul_operand &matrix) {
    if constexpr (K_MAJOR) return cute::make_stride(matrix.pitch, cute::_1{}, matrix.batch_stride);
    else return cute::make_stride(cute::_1{}, matrix.pitch, matrix.batch_stride);
}

Gemm::Arguments arguments_of(const nt_cutlass_call &call) {
    const auto out_strides = strides_of<true>({nullptr, call.n, (int64_t)call.m * call.n});
    Gemm::Arguments arguments{cutlass::gemm::GemmUniversalMode::kGemm,
                              {call.m, call.n, call.k, call.batch},
                              {(const Element *)call.a.data, strides_of<A_K_MAJOR>(call.a),
                               (const Element *)call.b.data, strides_of<B_K_MAJOR>(call.b)},
                              {{}, nullptr, out_strides, (Element *)call.out, out_strides}};
    arguments.epilogue.thread.bias_ptr = (const Element *)call.bias;
    arguments.hw_info.device_id = call.device;
    arguments.hw_info.sm_count = call.processors;
    arguments.scheduler.max_swizzle_size = 8;
    return arguments;
}

} // namespace

extern "C" int ENTRY(const nt_cutlass_call *call) {
    const Gemm::Arguments arguments = arguments_of(*call);
    if (Gemm::can_implement(arguments) != cutlass::Status::kSuccess ||
        Gemm::get_workspace_size(arguments) > call->workspace_bytes)
        return 1;
    return Gemm().run(arguments, call->workspace, (cudaStream_t)call->stream) !=
           cutlass::Status::kSuccess;
}
