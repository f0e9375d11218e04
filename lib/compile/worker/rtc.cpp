#include "lib/compile/worker/rtc.h"

namespace kiln::worker {

Rtc::Rtc(const std::string& path, std::string prefix)
    : library_(path, ErrorCode::unavailable, RTLD_NODELETE), prefix_(std::move(prefix)) {
  find<int(int*, int*)>("Version")(&major_, &minor_);
}

Rtc::Program Rtc::create(const Source& source) const {
  std::vector<const char*> texts, paths;
  for (const Header& header : source.headers) {
    texts.push_back(header.text.c_str());
    paths.push_back(header.path.c_str());
  }
  Program program = nullptr;
  const int status = find<int(Program*, const char*, const char*, int, Texts, Texts)>(
      "CreateProgram")(&program, source.text.c_str(), (source.entry + ".cu").c_str(),
                       int(texts.size()), texts.data(), paths.data());
  check(status, source, program);
  return program;
}

Rtc::Program Rtc::compile(const Source& source, const std::vector<std::string>& options) const {
  std::vector<const char*> flags(options.size());
  for (std::size_t i = 0; i < options.size(); ++i) flags[i] = options[i].c_str();
  Program program = create(source);
  check(find<int(Program, int, Texts)>("CompileProgram")(program, int(flags.size()), flags.data()),
        source, program);
  return program;
}

void Rtc::check(int status, const Source& source, Program program) const {
  if (status == 0) return;
  fail(ErrorCode::compile, "{} cannot compile {} ({}):\n{}", prefix_, source.entry,
       find<const char*(int)>("GetErrorString")(status), program != nullptr ? log(program) : "");
}

std::string Rtc::fetch(Program program, const std::string& product) const {
  std::size_t size = 0;
  find<int(Program, std::size_t*)>("Get" + product + "Size")(program, &size);
  std::string bytes(size, 0);
  if (size != 0) find<int(Program, char*)>("Get" + product)(program, bytes.data());
  return bytes;
}

bool Rtc::offers(const std::string& product) const {
  return library_.has((prefix_ + "Get" + product).c_str());
}

std::string Rtc::log(Program program) const {
  std::string text = fetch(program, "ProgramLog");
  std::erase(text, '\0');
  return text;
}

}  // namespace kiln::worker
