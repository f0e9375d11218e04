#!/usr/bin/env bash
# Runs the tests that need an NVIDIA GPU, from a finished build. Compiles take most of the time, so
# the suite is dealt out over the CPUs.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

build=${KILN_BUILD_DIR:-build}
logs=$(mktemp -d)
sanitizer=(compute-sanitizer --target-processes application-only --error-exitcode 1)

# Arguments: a filter, then a command to run the suite under.
in_shards() {
  local filter=$1 shards shard processes=() failed=0
  shards=$(nproc)
  for ((shard = 0; shard < shards; ++shard)); do
    GTEST_TOTAL_SHARDS=$shards GTEST_SHARD_INDEX=$shard OMP_NUM_THREADS=1 \
      "${@:2}" "$build/bin/kiln-conformance" --gtest_filter="$filter" --gtest_brief=1 \
      &>"$logs/$shard" &
    processes+=($!)
  done
  for shard in "${!processes[@]}"; do
    wait "${processes[shard]}" || { failed=1 && cat "$logs/$shard"; }
  done
  cat "$logs"/* | awk '/^\[  PASSED  \]/ { n += $4 } END { print n " passed"; exit n == 0 }' ||
    failed=1
  return $failed
}

check_suite() { in_shards '*gpu*:CudaContexts.*'; }
check_memcheck() { in_shards '*gpu*' "${sanitizer[@]}" --tool memcheck; }
# The Huge cases cannot shrink, and racecheck takes too long over them. It also loses track of
# launches from two threads at once, whose kernels the other cases run too.
check_racecheck() {
  KILN_TEST_SLOW=1 in_shards '*gpu*-*Huge*:*TwoStreams*' "${sanitizer[@]}" --tool racecheck \
    --force-blocking-launches
}
# Needs pytest, PyTorch and transformers.
check_python() {
  PYTHONPATH=$build/python${PYTHONPATH:+:$PYTHONPATH} \
    "${PYTHON:-python3}" -m pytest -q tests/python -k 'cuda or cupy or gpu'
}

trap 'rm -r "$logs"' EXIT
(($#)) || set -- suite memcheck racecheck python
for check; do
  [[ $(type -t "check_$check") == function ]] && continue
  echo "Usage: $0 [suite] [memcheck] [racecheck] [python]" >&2
  exit 2
done
"$build/bin/kiln-conformance" --gtest_list_tests --gtest_filter='*gpu*' | grep gpu >/dev/null ||
  { echo "Kiln finds no GPU; see kiln doctor" >&2 && exit 1; }
status=0
for check; do
  echo "==> $check"
  "check_$check" || status=1
done
exit $status
