#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "kiln/kiln.h"
#include "python/src/array.h"

namespace kiln::python {

enum class Access : std::uint8_t {
  read,        ///< A copy can stand in for it.
  write,       ///< A temporary can stand in for it, and is copied back.
  write_some,  ///< Some rows may be left alone, so that temporary starts as a copy.
  update,      ///< A few rows of a pool are written, so nothing stands in for it.
};

/// The Python tensors of one launch, each tied to a slot in the launch's arguments. The first, the
/// lead, decides the device, the stream and the kind of the results. Needs the GIL.
class Call {
 public:
  Call(const char* name, nb::handle lead, Tensor& slot);

  /// `name` is the library's name for `slot`.
  void bind(const char* name, nb::handle object, Tensor& slot, Access access = Access::read);
  /// For keys or values. `format`, if given, must be their type, or what their bytes hold.
  void bind_cache(const char* name, nb::handle object, Tensor& slot, Access access,
                  std::optional<DType> format);
  /// A number, or a tensor.
  void bind_scale(const char* name, nb::handle object, Scale& scale);
  /// Makes a result, and binds it.
  nb::object allocate(const char* name, Tensor& slot, std::span<const std::int64_t> shape,
                      DType dtype);
  /// Gives an operand a row-major stand-in. False if it has one, or can have none.
  bool replace(std::string_view name);
  /// Lasts until the launch is done with it.
  Workspace workspace(std::size_t bytes);

  /// Calls `launch(stream)` until it stops objecting to layouts that a copy can mend. Throws before
  /// anything is written, so it may be called again.
  template <class Launch>
  void run(const Launch& launch) {
    for (;;) {
      try {
        launch(stream_);
        return finish();
      } catch (const Error& error) {
        if (error.code() != ErrorCode::layout || !replace(error.argument())) throw;
      }
    }
  }

 private:
  struct Operand {
    Array array;
    Tensor* slot;
    Access access;
    std::optional<Array> stand_in{};
  };

  const Array& lead() const { return operands_.front().array; }
  std::shared_ptr<Context> context() const;
  void attach(const Array& array, Tensor& slot);
  void finish() const;

  std::vector<Operand> operands_;
  Stream stream_ = nullptr;
  /// One framework orders all use of the tensors on `stream_`, so nothing waits for the GPU.
  bool stream_ordered_ = false;
  Tensor scratch_;
  Buffer own_scratch_;
};

}  // namespace kiln::python
