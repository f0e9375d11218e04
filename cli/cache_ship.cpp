// The commands that move entries between machines.
#include "base/fail.h"
#include "cli/cache.h"

namespace kiln::cli {
namespace {

constexpr std::string_view damaged_here = "are damaged; `kiln cache verify --repair` removes them";

/// What was left out makes it a failure, and `fault` says why it was.
Report transfer_report(std::string_view verb, const CacheTransfer& transfer,
                       std::string_view fault) {
  const Record record{{verb, transfer.copied},
                      {"present", transfer.present},
                      {"rejected", transfer.rejected},
                      {"evicted", transfer.evicted}};
  if (transfer.rejected == 0) return {record};
  return {record, Error(ErrorCode::cache, fmt::format("entries were left out ({}), since they {}",
                                                      transfer.rejected, fault))};
}

}  // namespace

Report cache_export(const ExportFlags& flags) {
  const CacheTransfer transfer = flags.cache().export_bundle(flags.file, flags.filter());
  if (transfer.copied == 0) note(fmt::format("{} holds no entry", flags.file));
  return transfer_report("exported", transfer, damaged_here);
}

Report cache_import(const ImportFlags& flags) {
  return transfer_report("imported", flags.cache().import_bundle(flags.file), {});
}

Report cache_push(const FilterFlags& flags) {
  return transfer_report("pushed", flags.cache().push(flags.filter()), damaged_here);
}

Report cache_pull(const PullFlags& flags) {
  return transfer_report("pulled", flags.cache().pull(flags.filter),
                         default_runtime().options().remote_secret.empty()
                             ? "are damaged"
                             : "fail their HMAC: KILN_REMOTE_SECRET did not sign them");
}

}  // namespace kiln::cli
