# The suite once more, on the emulated Hopper. That takes processes of its own, for its driver.
add_dependencies(kiln-conformance kiln-emulated-driver)
set(shards 4)
foreach(number RANGE 1 ${shards})
  math(EXPR shard "${number} - 1")
  add_test(NAME EmulatedHopper.${number}of${shards}
           COMMAND kiln-conformance --gtest_filter=*emulated_hopper* --gtest_brief=1)
  set(variables KILN_TEST_HOPPER=1 KILN_SWEEP_CASES=18 KILN_CACHE_DIR=${PROJECT_BINARY_DIR}/test-cache
                GTEST_TOTAL_SHARDS=${shards} GTEST_SHARD_INDEX=${shard})
  set_tests_properties(EmulatedHopper.${number}of${shards} PROPERTIES ENVIRONMENT "${variables}"
    FAIL_REGULAR_EXPRESSION "PASSED  . 0 tests" TIMEOUT 900)
endforeach()
