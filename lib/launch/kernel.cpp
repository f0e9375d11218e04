// A launch: validate, plan, then up to four kernels in order: append, decode, prefill, merge.
#include "lib/launch/kernel.h"

#include "lib/launch/bind.h"
#include "lib/launch/external.h"
#include "lib/launch/hopper.h"
#include "lib/launch/validate.h"
#include "lib/plan/splits.h"

namespace kiln {
namespace {

using device::ceil_div;

/// The parts of a workspace, in bytes.
class WorkspaceLayout {
 public:
  enum Part : std::uint8_t { turned_q, turned_k, widened_v, partial_out, partial_lse, to_merge };

  WorkspaceLayout(const Problem& problem, const LaunchBounds& bounds, const SplitRoom& room) {
    const std::size_t element = problem.turns() ? size_of(problem.turned_dtype()) : 0;
    const std::int64_t kv_rows = problem.paged() ? 0 : bounds.kv_tokens * problem.kv_heads;
    add(turned_q, bounds.q_tokens * problem.q_heads, problem.head_dim * element);
    add(turned_k, kv_rows, problem.head_dim * element);
    add(widened_v, problem.widens_keys() ? kv_rows : 0, problem.v_head_dim * element);
    add(partial_out, room.partials, sizeof(float) * problem.q_heads * problem.v_head_dim);
    add(partial_lse, room.partials, sizeof(float) * problem.q_heads);
    add(to_merge, room.splits, sizeof(device::Split));
  }

  /// With room to align a workspace that starts anywhere.
  std::size_t size() const { return end_ == 0 ? 0 : end_ + alignment; }

  /// Null for an empty part.
  void* find(Part part, const Workspace& workspace) const {
    if (offsets_[part] == (part == to_merge ? end_ : offsets_[part + 1])) return nullptr;
    const auto skip = -reinterpret_cast<std::uintptr_t>(workspace.data) % alignment;
    return static_cast<char*>(workspace.data) + skip + offsets_[part];
  }

 private:
  static constexpr std::size_t alignment = 256;

  void add(Part part, std::size_t count, std::size_t each) {
    std::size_t bytes = 0;
    if (__builtin_mul_overflow(count, each, &bytes) || bytes >> 60 != 0) {
      reject("the workspace would be over 2^60 bytes; split the batch");
    }
    offsets_[part] = end_;
    end_ += device::round_up(bytes, alignment);
  }

  std::array<std::size_t, 6> offsets_{};
  std::size_t end_ = 0;
};

DecodeKernel decode_kernel(const Kernel::Impl& kernel) {
  const KernelSpec& spec = kernel.kernels.decode;
  return {spec.rows, spec.blocks_per_processor * kernel.site.require_context()->processors()};
}

class Launch {
 public:
  Launch(const Kernel::Impl& kernel, const Arguments& arguments)
      : kernel_(kernel),
        problem_(kernel.problem),
        arguments_(arguments),
        context_(*kernel.site.require_context()),
        bounds_(validate(problem_, kernel.kernels, arguments, context_.device())),
        params_(bind(problem_, arguments, bounds_)) {}

  /// Plans the decode, if there is one, and gives the workspace that the launch then needs.
  WorkspaceLayout plan() {
    if (has_queries(bounds_) && may_decode()) {
      params_.decode = plan_decode(problem_, decode_share(), bounds_, params_.kv_tokens);
    }
    return {problem_, bounds_, room_for(params_.decode, bounds_)};
  }

  void run(Stream stream) {
    if (kernel_.check_indices) check_indices(problem_, arguments_, context_, stream);
    if (!has_queries(bounds_)) return;
    if (may_decode() && forgoes_workspace()) bounds_.num_splits = 1;
    device::AppendParams append = place_in_workspace(plan());

    // All that can still throw for an argument comes before the first launch.
    std::optional<HopperLaunch> hopper;
    if (may_prefill() && kernel_.kernels.prefill.hopper) {
      hopper =
          prepare_hopper(problem_.attended(), kernel_.kernels.prefill, params_, context_, stream);
    }

    if (params_.appends || problem_.turns()) run_append(append, stream);
    if (may_decode()) run_decode(hopper.has_value(), stream);
    if (hopper) {
      if (!may_decode()) share_padding(hopper->arguments, hopper->blocks, 1);
      kernel_.prefill.launch(hopper->arguments, hopper->blocks, 1, stream);
    } else if (may_prefill()) {
      if (!may_decode()) share_padding(params_, problem_.kv_heads, row_tiles());
      kernel_.prefill.launch(params_, problem_.kv_heads, row_tiles(), stream);
    }
    if (params_.decode.to_merge != nullptr) run_merge(stream);
  }

 private:
  // The host knows the lengths of dense sequences, so there just one of these holds.
  bool may_decode() const {
    return kernel_.has_decode() && (problem_.paged() || params_.q_tokens <= max_decode_queries);
  }
  bool may_prefill() const {
    if (!problem_.paged()) return !may_decode();
    return arguments_.cu_seqlens_q && bounds_.q_tokens > max_decode_queries;
  }

  /// A plain dense launch works with none: it then leaves each sequence in one part.
  bool forgoes_workspace() const {
    return problem_.dense() && !problem_.turns() && arguments_.workspace.data == nullptr;
  }

  /// Hopper's prefill runs beside the decode, on the processors that it leaves. A decode with small
  /// blocks needs two on each, and leaves none.
  DecodeKernel decode_share() const {
    DecodeKernel share = decode_kernel(kernel_);
    if (kernel_.kernels.prefill.hopper && kernel_.kernels.decode.blocks_per_processor == 1 &&
        looks_mixed(bounds_)) {
      share.blocks = decode_processors(problem_, bounds_, context_.processors());
    }
    return share;
  }

  device::AppendParams place_in_workspace(const WorkspaceLayout& layout) {
    const Workspace& given = arguments_.workspace;
    check_workspace(arguments_, layout.size());
    using enum WorkspaceLayout::Part;
    params_.decode.partial_out = static_cast<float*>(layout.find(partial_out, given));
    params_.decode.partial_lse = static_cast<float*>(layout.find(partial_lse, given));
    params_.decode.to_merge = static_cast<device::Split*>(layout.find(to_merge, given));
    return bind_append(problem_, arguments_, params_,
                       {layout.find(turned_q, given), layout.find(turned_k, given),
                        layout.find(widened_v, given)});
  }

  /// The slots that `find_tile` of each topology hands out.
  std::int64_t row_tiles() const {
    const std::int64_t rows = std::int64_t{params_.q_tokens} * problem_.group;
    const std::int64_t tile = kernel_.kernels.prefill.rows;
    return problem_.dense() ? bounds_.batch * ceil_div(rows, tile) : rows / tile + bounds_.batch;
  }

  void run_append(device::AppendParams& append, Stream stream) const {
    const int heads = problem_.turns() ? problem_.q_heads : problem_.kv_heads;
    kernel_.append.launch(append, ceil_div(heads, kernel_.kernels.append.heads),
                          std::max(bounds_.q_tokens, bounds_.kv_tokens), stream);
  }

  void run_decode(bool prefill_runs_beside, Stream stream) {
    device::Decode& plan = params_.decode;
    params_.next_runs_beside = prefill_runs_beside;
    plan.step = device::Step::decode;
    const std::int64_t width = std::int64_t{problem_.kv_heads} * plan.row_tiles * plan.splits;
    share_padding(params_, width, plan.shares);
    kernel_.decode.launch(params_, width, plan.shares, stream);
    plan.step = device::Step::prefill;
    params_.next_runs_beside = false;
    params_.padding.blocks = 0;
  }

  /// Has the first blocks of a grid zero the padding, if any is to be. Each reads all the offsets.
  static void share_padding(device::Params& params, std::int64_t x, std::int64_t y) {
    constexpr std::int64_t most = 256;
    device::Padding& padding = params.padding;
    if (padding.out || padding.lse) padding.blocks = int(std::min(std::min(x, most) * y, most));
    padding.grid_width = x;
  }

  void run_merge(Stream stream) {
    params_.decode.step = device::Step::merge;
    kernel_.merge.launch(params_, ceil_div(problem_.q_heads, kernel_.kernels.merge.heads),
                         params_.decode.shares, stream);
  }

  const Kernel::Impl& kernel_;
  const Problem& problem_;
  const Arguments& arguments_;
  Context& context_;
  LaunchBounds bounds_;
  device::Params params_;
};

}  // namespace

void Kernel::launch(const Arguments& arguments, Stream stream) const {
  if (impl_->is_external()) return external::launch(*impl_, arguments, stream);
  Launch(*impl_, arguments).run(stream);
}

std::size_t Kernel::workspace_size(const LaunchBounds& bounds) const {
  validate(bounds);
  if (impl_->is_external()) return external::workspace_size(*impl_, bounds);
  const Problem& problem = impl_->problem;
  const SplitRoom room =
      impl_->has_decode() ? most_room(problem, decode_kernel(*impl_), bounds) : SplitRoom{};
  return WorkspaceLayout(problem, bounds, room).size();
}

std::size_t Kernel::workspace_size_for(const Arguments& arguments) const {
  if (impl_->is_external()) return external::workspace_size_for(*impl_, arguments);
  return Launch(*impl_, arguments).plan().size();
}

const Shape& Kernel::shape() const { return impl_->problem.shape; }
DType Kernel::dtype() const { return impl_->problem.dtype; }
const TargetInfo& Kernel::target() const { return impl_->site.target->info(); }
const std::vector<BinaryInfo>& Kernel::binaries() const { return impl_->binaries; }
const std::shared_ptr<Context>& Kernel::context() const { return impl_->site.require_context(); }

}  // namespace kiln
