// Compiles for the CPU, to a shared object: loading one needs no compiler.
#include <clang/Basic/Version.h>
#include <clang/CodeGen/CodeGenAction.h>
#include <clang/Frontend/CompilerInstance.h>
#include <clang/Frontend/TextDiagnosticPrinter.h>
#include <clang/Tooling/Tooling.h>
#include <lld/Common/Driver.h>
#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/Module.h>
#include <llvm/Passes/PassBuilder.h>
#include <llvm/Support/TargetSelect.h>
#include <llvm/Support/VirtualFileSystem.h>
#include <unistd.h>

#include "base/fail.h"
#include "base/file.h"
#include "lib/compile/worker/backends.h"

LLD_HAS_DRIVER(elf)

namespace kiln::worker {
namespace {

/// On a GPU, an integer division by zero gives some number. Here it would end the process, and a
/// variant's divisor is whatever its caller passes. So such a divisor counts as 1.
struct NoDivisionTraps : llvm::PassInfoMixin<NoDivisionTraps> {
  static llvm::PreservedAnalyses run(llvm::Module& module, llvm::ModuleAnalysisManager& /*all*/) {
    for (llvm::Function& function : module) {
      for (llvm::Instruction& step : llvm::instructions(function)) {
        if (step.isIntDivRem()) guard(step);
      }
    }
    return llvm::PreservedAnalyses::none();
  }

  static void guard(llvm::Instruction& division) {
    llvm::IRBuilder<> at(&division);
    llvm::Value *dividend = division.getOperand(0), *divisor = division.getOperand(1);
    llvm::Type* type = divisor->getType();
    llvm::Value* traps = at.CreateIsNull(divisor);
    if (division.getOpcode() == llvm::Instruction::SDiv ||
        division.getOpcode() == llvm::Instruction::SRem) {
      const auto least = llvm::APInt::getSignedMinValue(type->getScalarSizeInBits());
      traps = at.CreateOr(
          traps, at.CreateAnd(at.CreateICmpEQ(dividend, llvm::ConstantInt::get(type, least)),
                              at.CreateICmpEQ(divisor, llvm::Constant::getAllOnesValue(type))));
    }
    division.setOperand(1, at.CreateSelect(traps, llvm::ConstantInt::get(type, 1), divisor));
  }
};

class EmitObject final : public clang::EmitObjAction {
  bool BeginInvocation(clang::CompilerInstance& compiler) override {
    compiler.getCodeGenOpts().PassBuilderCallbacks.emplace_back([](llvm::PassBuilder& builder) {
      builder.registerPipelineStartEPCallback([](llvm::ModulePassManager& passes, auto /*level*/) {
        passes.addPass(NoDivisionTraps());
      });
    });
    return true;
  }
};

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
  clang::tooling::ToolInvocation invocation(command, std::make_unique<EmitObject>(), files.get());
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

  // Not only the native one: a library that runs under emulation can then use the host's worker.
  llvm::InitializeAllTargetInfos();
  llvm::InitializeAllTargets();
  llvm::InitializeAllTargetMCs();
  llvm::InitializeAllAsmPrinters();
  llvm::InitializeAllAsmParsers();
  llvm::raw_string_ostream log(reply.binary.log);
  const File object = File::in_memory("object"), library = File::in_memory("library");
  if (!compile(request, object, log) || !link(object, library, log)) {
    fail(ErrorCode::compile, "{} cannot compile {}:\n{}", reply.version, request.source.entry,
         reply.binary.log);
  }
  reply.binary.code = library.read_all();
}

}  // namespace kiln::worker
