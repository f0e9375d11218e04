// Compiles for the CPU, to a shared object: loading one needs no compiler.
#include <clang/Basic/Version.h>
#include <clang/CodeGen/CodeGenAction.h>
#include <clang/Frontend/TextDiagnosticPrinter.h>
#include <clang/Tooling/Tooling.h>
#include <lld/Common/Driver.h>
#include <llvm/Support/TargetSelect.h>
#include <llvm/Support/VirtualFileSystem.h>
#include <unistd.h>

#include "lib/base/fail.h"
#include "lib/base/file.h"
#include "lib/compile/worker/backends.h"

LLD_HAS_DRIVER(elf)

namespace kiln::worker {
namespace {

/// Clang sees the source and its headers, and no file of this machine.
bool compile(const Request& request, const File& object, llvm::raw_ostream& log) {
  const auto memory = llvm::makeIntrusiveRefCnt<llvm::vfs::InMemoryFileSystem>();
  const auto add = [&](const std::string& path, const std::string& text) {
    memory->addFile("/kiln/" + path, 0, llvm::MemoryBuffer::getMemBuffer(text));
  };
  const std::string main_file = request.source.entry + ".cpp";
  add(main_file, request.source.text);
  for (const Header& header : request.source.headers) add(header.path, header.text);
  const auto files =
      llvm::makeIntrusiveRefCnt<clang::FileManager>(clang::FileSystemOptions(), memory);

  std::vector<std::string> command{"clang++",   "-c",          "-fPIC",
                                   "-nostdinc", "-I/kiln",     "-fno-temp-file",
                                   "-o",        object.path(), "/kiln/" + main_file};
  // It would warn of each of the templates' loops that a variant keeps from being vectorised.
  command.emplace_back("-Wno-pass-failed");
  command.insert(command.end(), request.options.begin(), request.options.end());

  // A presumed location is one that follows #line, as a variant's messages must.
#if CLANG_VERSION_MAJOR >= 21
  clang::DiagnosticOptions style;
  style.ShowPresumedLoc = true;
#else
  auto* style = new clang::DiagnosticOptions;  // The printer takes a counted reference.
  style->ShowPresumedLoc = true;
#endif
  clang::TextDiagnosticPrinter printer(log, style);
  clang::tooling::ToolInvocation invocation(command, std::make_unique<clang::EmitObjAction>(),
                                            files.get());
  invocation.setDiagnosticConsumer(&printer);
  return invocation.run() && printer.getNumErrors() == 0;
}

bool link(const File& object, const File& library, llvm::raw_ostream& log) {
  // LLD replaces an output file by renaming, which one in memory does not allow.
  dup2(library.descriptor(), STDOUT_FILENO);
  const std::string input = object.path();
  const lld::Result result =
      lld::lldMain({"ld.lld", "-shared", "-Bsymbolic", "--threads=1", input.c_str(), "-o", "-"},
                   log, log, {{lld::Gnu, &lld::elf::link}});
  llvm::outs().flush();
  return result.retCode == 0;
}

}  // namespace

void kiln_run_clang(const Request& request, Reply& reply) {
  reply.version = clang::getClangFullVersion();
  if (request.source.text.empty()) return;

  llvm::InitializeNativeTarget();
  llvm::InitializeNativeTargetAsmPrinter();
  llvm::InitializeNativeTargetAsmParser();
  llvm::raw_string_ostream log(reply.binary.log);
  const File object = File::in_memory("object"), library = File::in_memory("library");
  if (!compile(request, object, log) || !link(object, library, log)) {
    fail(ErrorCode::compile, "{} cannot compile {}:\n{}", reply.version, request.source.entry,
         reply.binary.log);
  }
  reply.binary.code = library.read_all();
}

}  // namespace kiln::worker
