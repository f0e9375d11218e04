#pragma once

#include <optional>
#include <vector>

#include "kiln/buffer.h"
#include "reference/attention.h"

namespace kiln::reference {

/// A copy of a call on a kernel's device, with a workspace of exactly the size that it needs.
class Trial {
 public:
  Trial(Kernel kernel, const Call& call);

  const Arguments& arguments() const { return arguments_; }

  void launch(Stream stream = nullptr) const {
    if (write_) write_->kernel.launch(write_->arguments, stream);
    kernel_.launch(arguments_, stream);
  }

  /// Makes the schedule of a `scheduled` call again, as after an `upload` of other lengths.
  void refill(Stream stream = nullptr) const {
    kernel_.schedule(arguments_, arguments_.schedule.memory, stream);
  }

  /// Launches for the first time, and judges all that it did. `call` is what this was made from.
  Errors check(Call call, std::int64_t max_rows) const;

  // `call` is the one that this was made from, or a copy of it. Both wait for the stream.
  void upload(const Call& call, Stream stream = nullptr) const;
  void download(Call& call, Stream stream = nullptr) const;

  /// Grows the workspace, if need be, so that another kernel of the shape can take `arguments`.
  void make_room_for(const Kernel& other);
  /// Runs that one, and downloads `out` and `lse` alone. Those and the workspace start as NaN, so
  /// no earlier launch can hide a fault.
  void run_afresh(const Kernel& other, Call& call) const;

 private:
  struct Write {
    WriteKernel kernel;
    WriteArguments arguments;
    Buffer slots, lengths;
  };

  /// Takes the append out of `arguments_`, as an engine that stores its rows by slot does.
  void write_by_slot(const Call& call);

  Kernel kernel_;
  std::optional<Write> write_;
  std::vector<Buffer> buffers_;
  Buffer workspace_, schedule_;
  Arguments arguments_;
};

}  // namespace kiln::reference
