file(GLOB sources CONFIGURE_DEPENDS *.c *.cpp)
add_executable(kiln-c-tests ${sources} ../host/support.cpp)
target_link_libraries(kiln-c-tests PRIVATE kiln kiln-internal GTest::gtest_main ${CMAKE_DL_LIBS})
target_compile_options(kiln-c-tests PRIVATE -O0)
gtest_discover_tests(kiln-c-tests DISCOVERY_MODE PRE_TEST
  PROPERTIES ENVIRONMENT KILN_CACHE_DIR=${PROJECT_BINARY_DIR}/test-cache LABELS host TIMEOUT 120)
