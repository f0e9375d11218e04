# The library hides its cache's parts. This copy lets tests and benchmarks make entries of their own.
file(GLOB cache_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/cache/*.cpp)
add_library(kiln-cache-parts STATIC ${cache_sources} ../../lib/base/digest.cpp
            ../../lib/base/fork.cpp)
target_include_directories(kiln-cache-parts SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR} ${ZSTD_INCLUDE_DIR}
                           ${HIREDIS_INCLUDE_DIR} ${SODIUM_INCLUDE_DIR})
target_link_libraries(kiln-cache-parts PUBLIC kiln kiln-protocol SQLite::SQLite3
                      PRIVATE OpenSSL::SSL ${ZSTD_LIBRARY} ${HIREDIS_LIBRARY} ${SODIUM_LIBRARY})
target_compile_options(kiln-cache-parts PRIVATE -O0)
set_target_properties(kiln-cache-parts PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0
                      EXPORT_COMPILE_COMMANDS OFF)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(kiln-host-tests ${sources})
target_link_libraries(kiln-host-tests PRIVATE kiln kiln-internal kiln-cache-parts GTest::gtest_main)
# These take far longer to optimise than to run.
target_compile_options(kiln-host-tests PRIVATE -O0)

# The library hides its search for compilers. This copy is shown a machine that has none.
target_sources(kiln-host-tests PRIVATE ../../lib/compile/locate.cpp
  ../../lib/compile/locate_nvrtc.cpp ../../lib/compile/search.cpp)
target_compile_definitions(kiln-host-tests PRIVATE
  KILN_WORKER_FROM_LIBRARY="kiln-compile" KILN_CLANG_LIBRARY="/absent/libclang-cpp.so.99"
  KILN_CLANG_MAJOR=99)

gtest_discover_tests(kiln-host-tests DISCOVERY_MODE PRE_TEST PROPERTIES LABELS host TIMEOUT 120)

add_subdirectory(mock)
