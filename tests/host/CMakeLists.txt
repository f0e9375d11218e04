file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(kiln-host-tests ${sources})
# The library hides its cache's parts, with which tests make entries of their own.
target_link_libraries(kiln-host-tests PRIVATE kiln kiln-cache GTest::gtest_main)
# These take far longer to optimise than to run.
target_compile_options(kiln-host-tests PRIVATE -O0)
set_source_files_properties(planner_test.cpp PROPERTIES COMPILE_OPTIONS "-O1;-Wno-unknown-pragmas")

# The library hides its search for compilers. This copy is shown a machine that has none.
target_sources(kiln-host-tests PRIVATE ../../lib/compile/locate.cpp
  ../../lib/compile/locate_nvrtc.cpp ../../lib/compile/search.cpp)
target_compile_definitions(kiln-host-tests PRIVATE
  KILN_WORKER_FROM_LIBRARY="kiln-compile" KILN_CLANG_LIBRARY="/absent/libclang-cpp.so.99"
  KILN_CLANG_MAJOR=99)

gtest_discover_tests(kiln-host-tests DISCOVERY_MODE PRE_TEST PROPERTIES LABELS host TIMEOUT 120)

# Only compiled, which keeps it up to date and linted.
add_library(kiln-without-redis OBJECT ../../cache/redis/absent.cpp)
target_link_libraries(kiln-without-redis PRIVATE kiln-internal)

add_subdirectory(mock)
