add_executable(kiln-conformance caches.cpp cpu_isas.cpp cuda_contexts.cpp hopper.cpp
  known_values.cpp large_models.cpp serving.cpp shapes.cpp steps.cpp suite.cpp
  sweep.cpp variants.cpp)
target_link_libraries(kiln-conformance PRIVATE kiln-emulator kiln-reference GTest::gtest_main
                      ${CMAKE_DL_LIBS})
target_compile_options(kiln-conformance PRIVATE -O1)
# Emulated kernels call back into the program.
set_target_properties(kiln-conformance PROPERTIES ENABLE_EXPORTS ON)

# Which tests there are depends on the machine, so they are listed when they run. Tests run side by
# side, so a thread that spins for work would take a core from another.
gtest_discover_tests(kiln-conformance DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES
  PROPERTIES ENVIRONMENT KILN_CACHE_DIR=${PROJECT_BINARY_DIR}/test-cache
             ENVIRONMENT_MODIFICATION OMP_WAIT_POLICY=set:passive)

include(hopper.cmake)
