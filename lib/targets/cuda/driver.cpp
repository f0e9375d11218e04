#include "lib/targets/cuda/driver.h"

namespace kiln::cuda {

Driver::Driver(const std::string& path, Maker maker) : DriverLibrary(path) {
  if (maker == Maker::nvidia) cuda12 = Cuda12{this};
  init(0);
}

std::vector<Chip> Driver::chips() const {
  int count = 0, number = 0;
  device_count(&count);
  version(&number);
  const std::string release = fmt::format("CUDA {}.{}", number / 1000, number % 1000 / 10);
  std::vector<Chip> all(count, {.name = "iluvatar", .driver = release});
  for (int i = 0; cuda12 && i < count; ++i) {
    all[i] = {fmt::format("sm_{}", architecture(i)), attribute(most_shared_bytes, i), release};
  }
  return all;
}

int Driver::attribute(DeviceAttribute which, int device) const {
  int value = 0;
  device_attribute(&value, which, device);
  return value;
}

int Driver::architecture(int device) const {
  return cuda12 ? 10 * attribute(major_version, device) + attribute(minor_version, device) : 0;
}

std::optional<unsigned long long> Driver::identify(Handle context) const {
  if (!cuda12) return reinterpret_cast<std::uintptr_t>(context);
  unsigned long long id = 0;
  if (cuda12->context_id.status(context, &id) != 0) return std::nullopt;
  return id;
}

std::string Driver::describe(int status) const {
  const char* text = nullptr;
  error_string.status(status, &text);
  return fmt::format("{} (CUDA error {})", text != nullptr ? text : "unknown", status);
}

}  // namespace kiln::cuda
