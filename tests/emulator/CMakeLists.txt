find_library(BOOST_CONTEXT_LIBRARY NAMES libboost_context.a boost_context REQUIRED)

# It has the soname of NVIDIA's driver, so once it is loaded Kiln takes it for that.
add_library(kiln-emulated-driver MODULE hopper/driver.cpp)
target_link_libraries(kiln-emulated-driver PRIVATE kiln-internal ${CMAKE_DL_LIBS})
target_compile_options(kiln-emulated-driver PRIVATE -O0)
target_link_options(kiln-emulated-driver PRIVATE LINKER:-soname,libcuda.so.1)
set_target_properties(kiln-emulated-driver PROPERTIES CXX_VISIBILITY_PRESET default
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

add_library(kiln-emulator OBJECT block.cpp calls.cpp target.cpp
  hopper/mbarriers.cpp hopper/tensor_cores.cpp hopper/tma.cpp)
target_link_libraries(kiln-emulator PUBLIC kiln kiln-internal GTest::gtest ${BOOST_CONTEXT_LIBRARY}
                      ${CMAKE_DL_LIBS})
target_compile_options(kiln-emulator PRIVATE -O3)
file(RELATIVE_PATH headers_from_bin ${CMAKE_RUNTIME_OUTPUT_DIRECTORY} ${CMAKE_CURRENT_SOURCE_DIR}/device)
file(RELATIVE_PATH here_from_bin ${CMAKE_RUNTIME_OUTPUT_DIRECTORY} ${CMAKE_CURRENT_BINARY_DIR})
target_compile_definitions(kiln-emulator PRIVATE KILN_EMULATOR_HEADERS="${headers_from_bin}"
  KILN_EMULATED_DRIVER="${here_from_bin}/$<TARGET_FILE_NAME:kiln-emulated-driver>")

add_executable(kiln-emulator-tests driver_test.cpp faults_test.cpp)
target_link_libraries(kiln-emulator-tests PRIVATE kiln-emulator GTest::gtest_main)
target_compile_options(kiln-emulator-tests PRIVATE -O0)
add_dependencies(kiln-emulator-tests kiln-emulated-driver)
gtest_discover_tests(kiln-emulator-tests DISCOVERY_MODE PRE_TEST PROPERTIES TIMEOUT 120)
