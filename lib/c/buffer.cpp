#include "lib/c/boundary.h"
#include "lib/c/handles.h"

namespace kiln::c {
namespace {

void check_copy(const kiln_buffer& buffer, const char* name, const void* host, std::size_t bytes) {
  if (host == nullptr && bytes != 0) reject("{} is null", name);
  if (bytes > buffer.memory.size()) {
    reject("bytes is {}, but the buffer holds {}", bytes, buffer.memory.size());
  }
}

}  // namespace
}  // namespace kiln::c

using namespace kiln::c;

kiln_status kiln_buffer_create(const kiln_kernel* kernel, size_t bytes, kiln_buffer** buffer) {
  return guard([&] {
    kiln_buffer*& handle = result("buffer", buffer);
    const auto& context = deref("kernel", kernel).kernel.context();
    handle = new kiln_buffer{context, {context, bytes}};
  });
}

kiln_status kiln_buffer_data(const kiln_buffer* buffer, void** data) {
  return guard([&] {
    void*& address = result("data", data);
    address = deref("buffer", buffer).memory.data();
  });
}

kiln_status kiln_buffer_upload(const kiln_buffer* buffer, const void* from, size_t bytes,
                               kiln_stream stream) {
  return guard([&] {
    check_copy(deref("buffer", buffer), "from", from, bytes);
    buffer->context->copy(buffer->memory.data(), from, bytes, stream);
  });
}

kiln_status kiln_buffer_download(const kiln_buffer* buffer, void* to, size_t bytes,
                                 kiln_stream stream) {
  return guard([&] {
    check_copy(deref("buffer", buffer), "to", to, bytes);
    buffer->context->copy(to, buffer->memory.data(), bytes, stream);
  });
}

void kiln_buffer_destroy(kiln_buffer* buffer) { delete buffer; }
