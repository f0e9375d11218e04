# Each lies where its vendor's library would, under a prefix of its own, and has that one's soname.
function(add_mock target prefix file source)
  add_library(${target} MODULE ${source})
  target_link_libraries(${target} PRIVATE kiln-internal)
  target_compile_options(${target} PRIVATE -O0)
  target_link_options(${target} PRIVATE LINKER:-soname,${file})
  set_target_properties(${target} PROPERTIES PREFIX "" SUFFIX "" OUTPUT_NAME ${file}
    LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/${prefix}/lib)
  add_dependencies(kiln-driver-tests ${target})
endfunction()

add_executable(kiln-driver-tests driver_test.cpp machine_test.cpp ../support.cpp)
target_link_libraries(kiln-driver-tests PRIVATE kiln kiln-internal GTest::gtest_main ${CMAKE_DL_LIBS})
target_compile_options(kiln-driver-tests PRIVATE -O0)
target_compile_definitions(kiln-driver-tests PRIVATE KILN_MOCKS="${CMAKE_CURRENT_BINARY_DIR}")
gtest_discover_tests(kiln-driver-tests DISCOVERY_MODE PRE_TEST PROPERTIES LABELS host TIMEOUT 120)

add_mock(kiln-mock-hip rocm libamdhip64.so.6 hip.cpp)
add_mock(kiln-mock-corex corex libcuda.so.1 cuda.cpp)
add_mock(kiln-mock-corex-nvrtc corex libnvrtc.so.10.2 corex_nvrtc.cpp)
add_mock(kiln-mock-old-hiprtc rocm-6.0 libhiprtc.so.6 old_hiprtc.cpp)
add_mock(kiln-mock-cuda nvidia libcuda.so.1 cuda.cpp)
target_compile_definitions(kiln-mock-cuda PRIVATE KILN_MOCK_CUDA12)
